/* Loops whose FLOPs are known. Usage: kernels NAME SIZE ROUNDS */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KERNEL __attribute__((noinline)) void
#define TILE 32

static long n, rounds;
static double *a, *b, *c;

KERNEL triad(double *restrict x, const double *restrict y, const double *restrict z) {
    for (long i = 0; i < n; i++) x[i] = y[i] + 3.0 * z[i];
}

KERNEL stencil(double *restrict x, const double *restrict y) {
    for (long i = 1; i < n - 1; i++)
        for (long j = 1; j < n - 1; j++)
            x[i * n + j] =
                0.25 * (y[i * n + j - 1] + y[i * n + j + 1] + y[i * n + j - n] + y[i * n + j + n]);
}

KERNEL naive(double *x, const double *y, const double *z) {
    for (long i = 0; i < n; i++)
        for (long j = 0; j < n; j++)
            for (long k = 0; k < n; k++) x[i * n + j] += y[i * n + k] * z[k * n + j];
}

KERNEL blocked(double *restrict x, const double *restrict y, const double *restrict z) {
    for (long top = 0; top < n; top += TILE)
        for (long left = 0; left < n; left += TILE)
            for (long i = 0; i < n; i++)
                for (long k = top; k < top + TILE; k++)
                    for (long j = left; j < left + TILE; j++)
                        x[i * n + j] += y[i * n + k] * z[k * n + j];
}

static void *triads(void *unused) {
    for (long round = 0; round < rounds; round++) triad(a, b, c);
    return unused;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static double *ones(long count) {
    double *values = malloc(count * sizeof *values);
    for (long i = 0; i < count; i++) values[i] = 1;
    return values;
}

int main(int argc, char **argv) {
    const char *name = argv[1];
    if (argc < 4) abort();
    n = atol(argv[2]), rounds = atol(argv[3]);
    long count = strstr(name, "triad") ? n : n * n;
    a = ones(count), b = ones(count), c = ones(count);

    if (!strcmp(name, "triad")) {
        triads(NULL);
    } else if (!strcmp(name, "triad-family")) { /* before a fork, in the child, and in a thread */
        pthread_t thread;
        triads(NULL);
        if (fork() == 0) exit(triads(NULL) != NULL);
        pthread_create(&thread, NULL, triads, NULL);
        pthread_join(thread, NULL);
        wait(NULL);
    } else if (!strcmp(name, "triad-by-the-clock")) {
        while (now() < 1) triads(NULL);
    } else {
        for (long round = 0; round < rounds; round++) {
            if (!strcmp(name, "stencil")) stencil(a, b);
            if (!strcmp(name, "naive")) naive(a, b, c);
            if (!strcmp(name, "blocked")) blocked(a, b, c);
        }
    }
    return 0;
}
