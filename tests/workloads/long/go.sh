#!/bin/bash
# A module of our own, then the standard library's tests of files and processes.
set -eu
export GOCACHE=$PWD/cache CGO_ENABLED=0
mkdir module
cd module
go mod init example.test/sum 2>/dev/null
echo 'package main; func main() { println(3) }' >main.go
go run . 2>&1
go test -short -v os os/exec os/signal io/fs path/filepath net/http/httptest | grep -E '^--- ' | sed 's/ (.*//' | sort
