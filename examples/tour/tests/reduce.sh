#!/bin/sh
sum=0
lane=0
while [ "$lane" -lt 32 ]; do
    sum=$((sum + lane))
    lane=$((lane + 1))
done
echo "the sum of 32 lanes is $sum"
