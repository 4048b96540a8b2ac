#!/bin/bash
# What the usual tools do to files, and to the places where programs keep scratch data.
set -eu
umask 027
mkdir -p a/b/c && echo text >a/b/c/file && ln a/b/c/file a/hard && ln -s b/c/file a/soft
echo more >>a/soft && sed -i s/more/less/ a/b/c/file && truncate -s 3 a/hard
install -m 755 /bin/true a/program && a/program
cp -a a copy && mv copy/b copy/renamed && touch -d @86400 copy/hard && chmod 600 copy/hard
tar cf archive.tar copy && rm -r copy && tar xf archive.tar && stat -c %Y copy/hard
mkfifo pipe
cat pipe &
echo piped >pipe
wait
{ echo first >/dev/stdout && echo second >>/dev/stderr; } >log 2>&1 && cat log
(cd a/b && echo up >../../through-parent && mkdir ./d/ && rmdir d/)
ln -s missing dangling && echo made >dangling && cat missing
(set -C && ! echo again >missing) 2>/dev/null
! mkdir a 2>/dev/null && ! rmdir a 2>/dev/null && ! rm a 2>/dev/null
scratch=$(mktemp -d) && echo away >"$scratch/file" && mv "$scratch/file" back && rmdir "$scratch"
log=/tmp/outrigger-workload-$RANDOM$RANDOM.log && echo x >"$log" && rm "$log"
flock lock true
ps -o comm= -p $$
find . -mindepth 1 -printf '%p %y %m %n\n' | sort
