// Ends the file in which tools/join_programs.py joins the examples. The argument names one of them.

int main(int argc, char** argv) {
    return argc == 2 ? programs.at(argv[1])() : 2;
}
