# All the rights that `--executor kubernetes` needs. Bind it to whoever launches.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tfjobs
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, delete, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]  # To say why a pod cannot start.
    resources: [events]
    verbs: [list]
  - apiGroups: [""]  # Each belongs to a Job, and goes with it. None is ever read.
    resources: [secrets]
    verbs: [create]
