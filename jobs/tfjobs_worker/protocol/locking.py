"""How host and worker recognise a file system that has no locks."""

import errno

# Lustre without locks answers ENOSYS, and NFS without its lock daemon ENOLCK. Some sites' home
# folders answer 524, which is the kernel's own number for "not supported".
NO_FLOCK = frozenset({errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524})
