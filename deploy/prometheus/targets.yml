# One entry for each process, at the ports of the systemd units. The alerts and the dashboard need
# both labels. Prometheus reads this file again whenever it changes.
#
# A machine that runs one process has one entry: port 7430, and `process: node`.
- targets: ["127.0.0.1:7430"]
  labels: {machine: server, process: executor}
- targets: ["127.0.0.1:7431"]
  labels: {machine: server, process: owner}
- targets: ["127.0.0.1:7432"]
  labels: {machine: server, process: relay}
