//! A box in which the programs that a draft calls only record each call.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use bb_box_tests::{Call, Rig};

pub const BOX: &str = "bench";
const STUBS: &str = "apt-get bb-box-feature curl installer mise nix nix-shell record rustup";

pub struct Bench(pub Rig);

#[derive(Debug)]
pub struct Recorded {
    pub user: String,
    pub folder: String,
    pub argv: Vec<String>,
    pub variables: BTreeMap<String, String>,
}

impl Recorded {
    fn parse(record: &str) -> Self {
        let mut fields = record.split_terminator('\0').map(str::to_owned);
        let [user, folder, count] = std::array::from_fn(|_| fields.next().unwrap());
        let argv = fields.by_ref().take(count.parse().unwrap()).collect();
        let pair =
            |field: String| field.split_once('=').map(|(name, value)| (name.into(), value.into()));
        Self { user, folder, argv, variables: fields.filter_map(pair).collect() }
    }

    pub fn line(&self) -> String {
        format!("{} {}: {}", self.user, self.folder, self.argv.join("|"))
    }
}

impl Bench {
    pub fn new() -> Self {
        let bench = Self(Rig::up());
        bench.0.acquire(BOX);
        bench.put("/opt/stubs", &[("stub", include_str!("stub.sh"))]);
        bench.ok(&format!("cd /opt/stubs; for name in {STUBS}; do ln -s stub $name; done"));
        bench
    }

    /// Runs a command as root in the box, with no record or variable left from an earlier one.
    pub fn call(&self, command: &str) -> Call {
        let fresh = "rm -f /etc/profile.d/bb-box-{project,features}.sh; install -m 666 /dev/null /var/tmp/calls";
        self.0.call(&["run", BOX, "--", "sudo", "bash", "-ec", &format!("{fresh}\n{command}")])
    }

    #[track_caller]
    pub fn ok(&self, command: &str) -> String {
        let call = self.call(command);
        assert_eq!(call.status, 0, "{command}: {call:#?}");
        call.stdout
    }

    fn write(&self, files: &[(&str, &str)]) -> tempfile::TempDir {
        let folder = tempfile::tempdir_in(self.0.scratch("")).unwrap();
        for (path, text) in files {
            let path = folder.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        folder
    }

    /// Makes a folder of programs in the box.
    pub fn put(&self, to: &str, files: &[(&str, &str)]) {
        let folder = self.write(files);
        self.0.ok(&["copy", folder.path().to_str().unwrap(), &format!("{BOX}:incoming")]);
        self.ok(&format!("rm -rf {to}; mv /home/box/incoming {to}; chmod -R 755 {to}"));
    }

    pub fn draft(&self, folder: &Path) -> String {
        self.0.ok(&["image", "draft", folder.to_str().unwrap()])
    }

    /// Drafts a project, and runs the draft with the stubs first on its PATH.
    pub fn attempt(&self, files: &[(&str, &str)]) -> Call {
        self.put("/opt/drafts", &[("draft", &self.draft(self.write(files).path()))]);
        self.call("cd /root; PATH=/opt/stubs:$PATH /opt/drafts/draft")
    }

    #[track_caller]
    pub fn run(&self, files: &[(&str, &str)]) -> Vec<Recorded> {
        let call = self.attempt(files);
        assert_eq!(
            (call.status, call.stderr.as_str()),
            (0, ""),
            "{}",
            self.0.run(BOX, "cat /opt/drafts/draft")
        );
        self.calls()
    }

    pub fn calls(&self) -> Vec<Recorded> {
        self.0
            .run(BOX, "cat /var/tmp/calls")
            .split_terminator('\x1e')
            .map(Recorded::parse)
            .collect()
    }

    /// The variables of the box user's login, which bash and dash must read alike.
    pub fn login(&self, names: &[&str]) -> Vec<String> {
        let print: String = names.iter().map(|name| format!(" \"${{{name}-unset}}\"")).collect();
        let [bash, dash] = ["bash", "dash"].map(|shell| {
            let call =
                self.0.call(&["run", BOX, "--", shell, "-lc", &format!("printf '%s\\0'{print}")]);
            assert_eq!(call.stderr, "");
            call.stdout
        });
        assert_eq!(bash, dash);
        bash.split_terminator('\0').map(str::to_owned).collect()
    }
}

pub fn lines(calls: &[Recorded]) -> Vec<String> {
    calls.iter().map(Recorded::line).collect()
}
