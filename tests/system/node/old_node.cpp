// The part of the node that releases.py builds with a past release of the library.
#include "release.hpp"

int main(int argc, char** argv) {
    node::release::play({argv + 2, argv + argc});
}
