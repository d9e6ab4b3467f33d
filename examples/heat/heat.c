/* A rod at 0 degrees whose left end is held at 100. Usage: heat [STEPS] */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { POINTS = 101 };

int main(int argc, char **argv) {
    long steps = argc > 1 ? atol(argv[1]) : 100000;
    double now[POINTS] = {100}, next[POINTS] = {100};
    for (long step = 0; step < steps; step++) {
        for (int i = 1; i < POINTS - 1; i++)
            next[i] = now[i] + 0.25 * (now[i - 1] - 2 * now[i] + now[i + 1]);
        memcpy(now, next, sizeof now);
    }
    printf("after %ld steps the middle is at %.2f degrees\n", steps, now[POINTS / 2]);
    return 0;
}
