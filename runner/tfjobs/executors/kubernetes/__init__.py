"""The Kubernetes back end. An attempt is a Job, and its files travel through an object store."""
