//! The OCI runtime configuration of a box.

use std::path::Path;

use bb_box_guest::PROGRAM;
use serde_json::{Value, json};

use crate::local::site::{IDS_PER_BOX, Site};

/// They hold only inside the box's user namespace, where systemd and Docker need them.
const CAPABILITIES: &str = "AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BLOCK_SUSPEND BPF CHECKPOINT_RESTORE CHOWN \
    DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE MAC_ADMIN \
    MAC_OVERRIDE MKNOD NET_ADMIN NET_BIND_SERVICE NET_BROADCAST NET_RAW PERFMON SETFCAP SETGID SETPCAP \
    SETUID SYSLOG SYS_ADMIN SYS_BOOT SYS_CHROOT SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO \
    SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG WAKE_ALARM";

const REFUSED_CALLS: [&str; 11] = [
    "acct",
    "delete_module",
    "finit_module",
    "init_module",
    "kexec_file_load",
    "kexec_load",
    "open_by_handle_at",
    "swapoff",
    "swapon",
    "syslog",
    "userfaultfd",
];

/// All boxes share one user's quota of 200 keys. systemd would use it up at 30 boxes, and any box could.
const KEY_CALLS: [&str; 3] = ["add_key", "keyctl", "request_key"];

/// The btrfs ioctls that make a subvolume or a snapshot, or make one read-only. A snapshot of the
/// box would leave a nested subvolume out, and its disk limit would not count it.
const REFUSED_IOCTLS: [u32; 5] = [0x9401, 0x940e, 0x9417, 0x9418, 0x941a];

#[cfg(target_arch = "x86_64")]
const ARCHITECTURES: &[&str] = &["SCMP_ARCH_X86_64", "SCMP_ARCH_X86", "SCMP_ARCH_X32"];
#[cfg(target_arch = "aarch64")]
const ARCHITECTURES: &[&str] = &["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"];

pub fn config(site: &Site, root: &Path, cgroup: &str) -> Value {
    let capabilities: Vec<_> =
        CAPABILITIES.split_whitespace().map(|name| format!("CAP_{name}")).collect();
    let mapping = json!([{ "containerID": 0, "hostID": site.slot.root_id(), "size": IDS_PER_BOX }]);
    let namespaces = ["user", "pid", "network", "ipc", "uts", "mount", "cgroup"]
        .map(|kind| json!({ "type": kind }));
    json!({
        "ociVersion": "1.0.2",
        "root": { "path": root },
        "process": {
            "args": [PROGRAM, "init"],
            "cwd": "/",
            "user": { "uid": 0, "gid": 0 },
            "env": ["container=bb-box", "HOME=/root", "PATH=/usr/sbin:/usr/bin:/sbin:/bin"],
            "capabilities": { "bounding": capabilities, "effective": capabilities, "permitted": capabilities },
        },
        "mounts": mounts(site),
        "linux": {
            "namespaces": namespaces,
            "uidMappings": mapping,
            "gidMappings": mapping,
            "cgroupsPath": format!("/{cgroup}"),
            "resources": { "devices": [{ "allow": false, "access": "rwm" }] },
            "seccomp": seccomp(),
        },
    })
}

/// Nothing in `/proc` or `/sys` is masked: the host's files there are closed to the box's root
/// already, and the kernel would let Docker mount neither if any part were hidden.
fn mounts(site: &Site) -> Vec<Value> {
    let mount = |kind: &str, at: &str, options: &str| json!({ "type": kind, "source": kind, "destination": at, "options": options.split(',').collect::<Vec<_>>() });
    vec![
        mount("proc", "/proc", "nosuid,noexec,nodev"),
        mount("sysfs", "/sys", "nosuid,noexec,nodev"),
        mount("cgroup", "/sys/fs/cgroup", "nosuid,noexec,nodev"),
        mount("tmpfs", "/dev", "nosuid,mode=755,size=4m"),
        mount(
            "devpts",
            "/dev/pts",
            "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5,max=256",
        ),
        mount("tmpfs", "/dev/shm", "nosuid,nodev,mode=1777"),
        mount("mqueue", "/dev/mqueue", "nosuid,noexec,nodev"),
        mount("tmpfs", "/run", "nosuid,nodev,mode=755"),
        // The host's root owns the program, so the box cannot change it even by remounting.
        json!({ "type": "bind", "source": site.guest_program(), "destination": PROGRAM, "options": ["bind", "ro", "nosuid", "nodev"] }),
    ]
}

fn seccomp() -> Value {
    let refuse_ioctl = |request: u32| {
        json!({
            "names": ["ioctl"],
            "action": "SCMP_ACT_ERRNO",
            // As a filesystem without subvolumes answers, so that tools fall back to folders.
            "errnoRet": nix::libc::ENOTTY,
            "args": [{ "index": 1, "op": "SCMP_CMP_MASKED_EQ", "value": 0xffff, "valueTwo": request }],
        })
    };
    let mut rules = vec![
        json!({ "names": REFUSED_CALLS, "action": "SCMP_ACT_ERRNO" }),
        // As a kernel without keyrings answers, which systemd and Docker take in their stride.
        json!({ "names": KEY_CALLS, "action": "SCMP_ACT_ERRNO", "errnoRet": nix::libc::ENOSYS }),
    ];
    rules.extend(REFUSED_IOCTLS.map(refuse_ioctl));
    json!({ "defaultAction": "SCMP_ACT_ALLOW", "architectures": ARCHITECTURES, "syscalls": rules })
}
