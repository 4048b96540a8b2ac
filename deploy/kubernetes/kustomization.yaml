# Owners on PostgreSQL, a hub and a pool of workers. docs/guides/run-a-pool.md says how to apply it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: outrigger
resources:
  - namespace.yaml
  - hub.yaml
  - owners.yaml
  - workers.yaml
images:
  # Your own build of deploy/Containerfile.
  - name: outrigger
    newName: registry.example.org/outrigger
    newTag: "0.1.0"
