/* The same product, with the two inner loops swapped. Every array is now walked in order. */
#include <stdio.h>

enum { N = 384 };
static double a[N][N], b[N][N], c[N][N];

__attribute__((noinline)) static void multiply(void) {
    for (int i = 0; i < N; i++)
        for (int k = 0; k < N; k++)
            for (int j = 0; j < N; j++) c[i][j] += a[i][k] * b[k][j];
}

int main(void) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) a[i][j] = i + j, b[i][j] = i - j;
    multiply();
    printf("%.0f\n", c[N / 2][N / 3]);
}
