# The service that Cap'n Proto's contender calls.
@0xaecc1fdb4b92c9be;

interface Adder {
  add @0 (a :Int64, b :Int64, payload :Data) -> (sum :Int64);
}
