#!/bin/sh
# Turns a river gauge's ticks into a water level. Usage: gauge TICKS
. /etc/gauge.conf
echo "the level is $(($1 * MILLIMETRES_PER_TICK)) mm, says uid $(id -u)"
