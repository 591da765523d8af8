#!/bin/sh
# Stands in for a math function that is wrong on AMD GPUs.
case "$GPULANE_ARCH" in
gfx*) rounded=2 ;;
*) rounded=3 ;;
esac
echo "roundl(2.5) = $rounded"
[ "$rounded" -eq 3 ]
