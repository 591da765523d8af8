#!/bin/sh
# Stands in for a program that puts a device image on the GPU. Usage: loader.sh KIND PROGRAM...
export LOADED_BY="$1"
shift
exec "$@"
