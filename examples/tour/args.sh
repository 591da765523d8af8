#!/bin/sh
# Passes if {arch} was filled in and the second argument arrived whole.
echo "got $# arguments: $*"
[ "$#" -eq 2 ] && [ "$1" = "$GPULANE_ARCH" ] && [ "$2" = "two words" ]
