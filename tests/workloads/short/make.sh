#!/bin/bash
# A parallel build of a C program with a shared library.
set -eu
echo 'int sum(int a, int b) { return a + b; }' >sum.c
printf '#include <stdio.h>\nint sum(int, int);\nint main(void) { printf("%%d\\n", sum(1, 2)); }\n' >main.c
cat >Makefile <<'END'
test: main ; LD_LIBRARY_PATH=. ./main
main: main.o libsum.so libsum.a ; $(CC) -o $@ $< -L. -lsum
libsum.so: sum.c ; $(CC) -shared -fPIC -o $@ $<
libsum.a: sum.o ; $(AR) rc $@ $<
END
make -s -j4
