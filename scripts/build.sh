# shellcheck shell=bash
# ./dev build [TARGET...]: by default, all that `cmake --install build/native` installs.

need build
configure native
compile native "${@:-installed}"
