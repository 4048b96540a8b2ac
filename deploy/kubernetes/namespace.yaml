apiVersion: v1
kind: Namespace
metadata:
  name: outrigger
  labels:
    # A worker's sandbox needs system calls that the `baseline` level filters.
    pod-security.kubernetes.io/enforce: privileged
