//! The seccomp filters: what Landlock does not govern.

use std::collections::BTreeMap;

use libc::c_long;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

/// The first system call that is newer than these lists.
const FIRST_UNKNOWN: u32 = 470;

/// These calls lead out of the sandbox, or to other processes.
const ALWAYS_DENIED: &[c_long] = &[
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_io_uring_setup,
    libc::SYS_keyctl,
    libc::SYS_open_by_handle_at,
    libc::SYS_perf_event_open,
    libc::SYS_request_key,
    libc::SYS_setns,
    libc::SYS_syslog,
    libc::SYS_unshare,
    libc::SYS_userfaultfd,
];

/// These reach the host's processes, unless the sandbox has an IPC namespace of its own.
const IPC: &[c_long] = &[
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    libc::SYS_msgctl,
    libc::SYS_msgget,
    libc::SYS_msgrcv,
    libc::SYS_msgsnd,
    libc::SYS_semctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_shmget,
];

/// These calls change metadata. Root owns the system's files, so it could rewrite their modes.
const METADATA: &[c_long] = &[
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_fremovexattr,
    libc::SYS_fsetxattr,
    libc::SYS_lremovexattr,
    libc::SYS_lsetxattr,
    libc::SYS_removexattr,
    libc::SYS_setxattr,
    libc::SYS_utimensat,
    452, // fchmodat2
    463, // setxattrat
    466, // removexattrat
    469, // file_setattr
];

#[cfg(target_arch = "x86_64")]
const LEGACY_METADATA: &[c_long] = &[
    libc::SYS_chmod,
    libc::SYS_chown,
    libc::SYS_futimesat,
    libc::SYS_lchown,
    libc::SYS_utime,
    libc::SYS_utimes,
];
#[cfg(not(target_arch = "x86_64"))]
const LEGACY_METADATA: &[c_long] = &[];

/// The calls that give a file a mode, each with the index of that argument.
const MODE_SETTERS: &[(c_long, u8)] = &[
    (libc::SYS_fchmod, 1),
    (libc::SYS_fchmodat, 2),
    (452, 2), // fchmodat2
    (libc::SYS_mknodat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, 1),
];
/// These have a mode only if the flags before it create a file. Otherwise its register holds anything.
const OPENERS: &[(c_long, u8)] = &[
    (libc::SYS_openat, 3),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 2),
];

/// `FS_IOC_SETFLAGS` and `FS_IOC_FSSETXATTR`, which work on a file that is open for reading.
const ATTRIBUTE_IOCTLS: [i32; 2] = [0x4008_6602, 0x401c_5820];

/// The bits of a socket's type that are not flags.
pub(crate) const SOCKET_TYPE: SeccompCmpOp = MaskedEq(0xf);

/// What decides which calls a sandbox is refused.
pub(crate) struct Denylist {
    pub(crate) has_sockets: bool,
    /// Whether the sandbox is under `mxc`, and so has a broker too.
    pub(crate) has_namespaces: bool,
    pub(crate) is_root: bool,
    pub(crate) guards_affinity: bool,
}

/// Builds a rule that matches if every `(argument, operator, value)` holds.
pub(crate) fn when(conditions: &[(u8, SeccompCmpOp, i32)]) -> Result<SeccompRule, BackendError> {
    let condition = |(argument, operator, value): &(u8, SeccompCmpOp, i32)| {
        let value = value.cast_unsigned().into();
        SeccompCondition::new(*argument, SeccompCmpArgLen::Dword, operator.clone(), value)
    };
    SeccompRule::new(conditions.iter().map(condition).collect::<Result<_, _>>()?)
}

/// Matches the calls that make a file set-user-id. Any user of the machine could run one of root's.
fn set_user_id_rules() -> Result<Vec<(c_long, Vec<SeccompRule>)>, BackendError> {
    let has = |argument: u8, bits: i32| (argument, MaskedEq(bits.cast_unsigned().into()), bits);
    let has_bit = |mode: u8| has(mode, libc::S_ISUID.cast_signed());
    let mut rules = Vec::new();
    for &(call, mode) in MODE_SETTERS {
        rules.push((call, vec![when(&[has_bit(mode)])?]));
    }
    for &(call, mode) in OPENERS {
        let creates = |flags| when(&[has(mode - 1, flags), has_bit(mode)]);
        rules.push((call, vec![creates(libc::O_CREAT)?, creates(libc::O_TMPFILE)?]));
    }
    Ok(rules)
}

impl Denylist {
    /// Builds the filter that answers `EPERM`. A call of another architecture kills the process.
    pub(crate) fn filter(&self) -> Result<BpfProgram, BackendError> {
        let outright = |calls: &'static [c_long]| calls.iter().map(|call| (*call, Vec::new()));
        let mut rules: BTreeMap<_, _> = outright(ALWAYS_DENIED).collect();
        let mut ioctls = vec![libc::TIOCSTI as i32, libc::TIOCLINUX as i32];
        if self.is_root {
            rules.extend(set_user_id_rules()?);
        }
        // Read-only mounts keep root from the system's modes, and nothing else does.
        if self.is_root && !self.has_namespaces {
            rules.extend(outright(METADATA).chain(outright(LEGACY_METADATA)));
            ioctls.extend(ATTRIBUTE_IOCTLS);
        }
        let ioctls = ioctls.iter().map(|request| when(&[(1, Eq, *request)]));
        rules.insert(libc::SYS_ioctl, ioctls.collect::<Result<_, _>>()?);
        if self.guards_affinity {
            rules.extend(outright(&[libc::SYS_sched_setaffinity]));
        }
        if !self.has_namespaces {
            rules.extend(outright(IPC));
        }
        rules.insert(libc::SYS_socket, self.sockets()?);
        // One end of a datagram pair can still send to any named socket. A broker gives another kind.
        let mut pairs =
            vec![when(&[(0, Ne, libc::AF_UNIX)])?, when(&[(1, SOCKET_TYPE, libc::SOCK_RAW)])?];
        if !self.has_namespaces {
            pairs.push(when(&[(1, SOCKET_TYPE, libc::SOCK_DGRAM)])?);
        }
        rules.insert(libc::SYS_socketpair, pairs);
        // Lowering the reaper's limits would cripple it.
        rules.insert(libc::SYS_prlimit64, vec![when(&[(0, Ne, 0)])?]);
        let new_user = MaskedEq(libc::CLONE_NEWUSER.cast_unsigned().into());
        rules.insert(libc::SYS_clone, vec![when(&[(0, new_user, libc::CLONE_NEWUSER)])?]);

        let refuse = SeccompAction::Errno(libc::EPERM.cast_unsigned());
        let architecture = std::env::consts::ARCH.try_into()?;
        SeccompFilter::new(rules, SeccompAction::Allow, refuse, architecture)?.try_into()
    }

    /// With no rule, every socket is refused.
    fn sockets(&self) -> Result<Vec<SeccompRule>, BackendError> {
        let [v4, v6, unix, netlink] =
            [libc::AF_INET, libc::AF_INET6, libc::AF_UNIX, libc::AF_NETLINK];
        if !self.has_namespaces {
            let not_internet = when(&[(0, Ne, v4), (0, Ne, v6)])?;
            return Ok(if self.has_sockets { vec![not_internet] } else { Vec::new() });
        }
        Ok(vec![
            when(&[(0, Ne, v4), (0, Ne, v6), (0, Ne, unix), (0, Ne, netlink)])?,
            // No filter can read where a datagram is sent.
            when(&[(0, Eq, unix), (1, SOCKET_TYPE, libc::SOCK_DGRAM)])?,
            when(&[(0, Eq, unix), (1, SOCKET_TYPE, libc::SOCK_RAW)])?,
            // `NETLINK_ROUTE` is allowed, since it lists only the sandbox's own interfaces.
            when(&[(0, Eq, netlink), (2, Ne, libc::NETLINK_ROUTE)])?,
        ])
    }

    /// Builds the filter that answers `ENOSYS`, so that a program falls back on calls that can be
    /// checked. A filter cannot read the flags of `clone3`, or the mode that root gives `openat2`. Every
    /// call that is newer than we are gets the same answer, x32's among them.
    pub(crate) fn unknown_calls(&self) -> BpfProgram {
        use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
        let step = |code: u32, k, skip_if_true| sock_filter {
            code: code as u16,
            jt: skip_if_true,
            jf: 0,
            k,
        };
        vec![
            step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
            step(BPF_JMP | BPF_JGE, FIRST_UNKNOWN, 3),
            step(BPF_JMP | BPF_JEQ, libc::SYS_clone3 as u32, 2),
            step(BPF_JMP | BPF_JEQ, libc::SYS_openat2 as u32, self.is_root.into()),
            step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
            step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS.cast_unsigned(), 0),
        ]
    }
}
