#!/bin/sh
# Passes if exactly $1 NVIDIA GPUs are visible.
count=$(echo "$CUDA_VISIBLE_DEVICES" | tr ',' '\n' | grep -c .)
echo "$count visible: $CUDA_VISIBLE_DEVICES"
[ "$count" -eq "$1" ]
