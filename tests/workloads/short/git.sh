#!/bin/bash
# Git from `init` to `rebase`, with clones, work trees and submodules.
set -eu
export GIT_AUTHOR_DATE='2020-01-01T00:00:00Z' GIT_COMMITTER_DATE='2020-01-01T00:00:00Z'
commit() { echo "$1" >"$1" && git add -A && git commit -qm "$1"; }
local_git() { git -c protocol.file.allow=always "$@"; }

git init -q -b main library
(cd library && git config user.name Library && mkdir .vscode && commit .vscode/settings.json)
git init -q --bare -b main remote.git
git init -q -b main app
cd app
commit one
git remote add origin ../remote.git
git push -qu origin main
git switch -qc topic
commit two
git push -qu origin topic
git switch -q main
commit three
git rebase -q main topic
git switch -q main
git merge -q --ff-only topic
git branch -qD topic
echo changed >one && git stash -q && git stash pop -q && git checkout -q one
git tag -am first v1
local_git submodule -q add "$PWD/../library" library
git rm -q --cached .gitmodules && git commit -qm four && git add .gitmodules && git commit -qm five
git push -q
git worktree add -q ../side -b side HEAD~2
(cd ../side && commit six && git status --short)
git worktree remove ../side
git gc -q
git fsck --no-dangling --no-progress
cd ..

git clone -q remote.git copy
(cd copy && local_git submodule -q update --init && git checkout -q --track origin/topic && git log --all --format=%s | sort)
git clone -q --shared library shared && git -C shared log --format='%an %s'
mv shared moved && git -C moved status --short
rm -rf copy moved
ls -A
