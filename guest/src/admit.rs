//! What a guest writes as it comes up as a particular box.

use anyhow::Result;
use bb_box_protocol::model::{BoxLabel, Verdict};
use bb_box_protocol::wire::command::Admission;
use bb_box_protocol::wire::guest::{Network, Setup};

use crate::account::Account;
use crate::identity::{self, ACCESS_FILE, Evidence, Source};
use crate::root::Style;
use crate::{Root, macos};

/// The variables of every session, each ended by a NUL. `/run` is in no snapshot.
pub const ENVIRONMENT: &str = "/run/bb-box/environment";

const CREDENTIAL_VARIABLE: &str = "BB_BOX_CREDENTIAL";

/// The part of the access file that must enter no snapshot.
pub const ACCESS_IN_MEMORY: &str = "/run/bb-box-access";

/// In `bin` too, as `sbin` is not on a user's PATH.
const IDENTITY_COMMANDS: [&str; 2] =
    ["/usr/local/sbin/bb-box-identity", "/usr/local/bin/bb-box-identity"];
const RESOLVER_HEADER: &str =
    "# Written by BB Box at each start. Delete this line to keep your own.\n";

/// Who runs the guest. A provider sets up the network and the resolvers itself.
#[derive(Clone, Copy)]
pub enum Runner<'a> {
    Local(&'a Network),
    Provider(&'a Setup),
}

/// Only the marker is vital. The rest become warnings, or a damaged box could not start to be mended.
pub fn admit(
    root: &Root,
    label: &BoxLabel,
    admission: Admission,
    runner: Runner,
) -> Result<Vec<String>> {
    let variables = box_variables(label);
    let credential =
        admission.key.map(|key| (CREDENTIAL_VARIABLE.to_owned(), key.as_credential(&label.id)));
    let (network, source, names_host) = match runner {
        Runner::Local(network) => (Some(network), Source::Eth, true),
        Runner::Provider(setup) => (None, setup.source, !setup.provider_names_host),
    };
    let proxies = network.iter().flat_map(|network| &network.proxy_variables);
    let attempts = [
        write_access_file(root, &variables, credential.as_ref()),
        write_environment(root, variables.iter().chain(&credential).chain(proxies)),
        if names_host { write_hostname(root, label.name.as_str()) } else { Ok(()) },
        network.map_or(Ok(()), |network| write_resolvers(root, network)),
        install_identity_command(root),
    ];
    let verdict = identity::last_verdict(root);
    if verdict == Verdict::Reset || (admission.arm && verdict.lets_box_run()) {
        identity::arm(root, label.id.as_str(), source, &Evidence::given(root, None)?)?;
    }
    let failures = attempts.into_iter().filter_map(Result::err);
    Ok(failures.map(|error| format!("{error:#}")).collect())
}

/// No value here needs quoting: each is an ID or a checked name.
fn box_variables(label: &BoxLabel) -> Vec<(String, String)> {
    let thread = label.owner.thread().map(|thread| ("BB_THREAD_ID", thread.as_str()));
    [
        ("BB_BOX_ID", label.id.as_str()),
        ("BB_BOX_NAME", label.name.as_str()),
        ("BB_BOX_KIND", &label.kind),
    ]
    .into_iter()
    .chain(thread)
    .map(|(name, value)| (name.to_owned(), value.to_owned()))
    .collect()
}

fn write_access_file(
    root: &Root,
    variables: &[(String, String)],
    credential: Option<&(String, String)>,
) -> Result<()> {
    let account = Account::find(root);
    let style = Style { mode: 0o600, owner: Some((account.uid, account.gid)), durable: false };
    let export = |(name, value): &(String, String)| format!("export {name}={value}\n");
    let mut text: String = variables.iter().map(export).collect();
    if let Some(credential) = credential {
        root.write(ACCESS_IN_MEMORY, export(credential), style)?;
        let file = root.place_of(ACCESS_IN_MEMORY);
        text += &format!("if [ -r {0} ]; then . {0}; fi\n", file.display());
    }
    root.write(account.home.join(ACCESS_FILE), text, style)
}

fn write_environment<'a>(
    root: &Root,
    variables: impl Iterator<Item = &'a (String, String)>,
) -> Result<()> {
    let text: String = variables.map(|(name, value)| format!("{name}={value}\0")).collect();
    root.write(ENVIRONMENT, text, Style { mode: 0o600, ..Style::EACH_BOOT })
}

pub fn read_environment(root: &Root) -> Vec<(String, String)> {
    let text = root.read_text(ENVIRONMENT).ok().flatten().unwrap_or_default();
    let pairs = text.split('\0').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn write_hostname(root: &Root, name: &str) -> Result<()> {
    if root.is_macos() {
        return macos::set_name(name);
    }
    nix::unistd::sethostname(name)?;
    root.write("/etc/hostname", format!("{name}\n"), Style::EACH_BOOT)?;
    let hosts = root.read_text("/etc/hosts")?.filter(|text| !text.is_empty());
    let hosts =
        hosts.unwrap_or_else(|| "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\n".to_owned());
    let others = hosts.lines().filter(|line| !line.ends_with("# BB Box"));
    let text: String = others.map(|line| format!("{line}\n")).collect();
    root.write("/etc/hosts", format!("{text}127.0.1.1\t{name} # BB Box\n"), Style::EACH_BOOT)
}

fn write_resolvers(root: &Root, network: &Network) -> Result<()> {
    const PATH: &str = "/etc/resolv.conf";
    let is_ours = |old: Option<String>| {
        old.is_none_or(|old| old.is_empty() || old.starts_with(RESOLVER_HEADER))
    };
    if !root.read_text(PATH).is_ok_and(is_ours) {
        return Ok(());
    }
    let mut text = RESOLVER_HEADER.to_owned();
    text.extend(network.resolvers.iter().map(|address| format!("nameserver {address}\n")));
    if !network.search_domains.is_empty() {
        text += &format!("search {}\n", network.search_domains.join(" "));
    }
    root.write(PATH, text, Style::EACH_BOOT)
}

/// An old snapshot may hold an older program in the link's place.
fn install_identity_command(root: &Root) -> Result<()> {
    for path in IDENTITY_COMMANDS {
        if !root.metadata(path)?.is_some_and(|found| found.is_symlink()) {
            root.link(path, &std::env::current_exe()?.to_string_lossy())?;
        }
    }
    Ok(())
}
