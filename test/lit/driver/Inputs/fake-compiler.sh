# Stands in for a compiler, to show when one is run: it logs what it is to make, and makes a file.
while [ $# -gt 0 ]; do
  case $1 in
  --version) exec echo "fake ${FAKE_VERSION:-1}" ;;
  -dM) exit ;;
  -c) made=$(basename "$2") ;;
  -shared) made=library ;;
  -o) output=$2 ;;
  esac
  shift
done
echo "$made" >>made
echo "whole $made" >"$output"
if [ "$made" = "$FAKE_FAILS" ]; then
  echo "cannot make $made"
  exit 3
fi
