//! An image's life, as every backend that bakes must show it.

use crate::{Rig, wait_until};

impl Rig {
    /// A standard build then finds each tool missing at once.
    pub fn cut_off_upstreams(&self) {
        for name in ["nodeUrl", "githubUrl", "npmUrl"] {
            self.ok(&["option", "set", &format!("general.images.{name}=http://127.0.0.1:9")]);
        }
    }

    /// It leaves no box, image or build.
    pub fn bake_an_image(&self, backend: &str, kind: &str) {
        let set = |word: &str| {
            std::fs::write(self.scratch("setup.sh"), format!("echo {word} $USER >>/etc/built"))
                .unwrap();
            self.ok(&["image", "set", "tools", "--script-file", "setup.sh", "--kinds", kind]);
        };
        let acquire = |name: &str| {
            let view = self.json(&["acquire", "--image", "tools", "--on", backend, "--name", name]);
            (view["image"]["atStart"] == true, self.run(name, "cat /etc/built"))
        };
        let deleted = || self.ok(&["events"]).matches("Deleted \"build.").count();
        let before = deleted();

        set("old");
        assert_eq!(acquire("at-start"), (true, "old root".to_owned()));
        self.ok(&["release", "at-start"]);
        self.ok(&["images", "build", &format!("{backend}/tools")]);
        assert_eq!(acquire("baked"), (false, "old root".to_owned()));

        // The rebuild starts by itself, and the old build's box outlives that build.
        set("new");
        wait_until("the old build has gone", || deleted() == before + 1);
        assert_eq!(acquire("rebaked"), (false, "new root".to_owned()));
        self.ok(&["stop", "baked"]);
        self.ok(&["start", "baked"]);
        assert_eq!(self.run("baked", "cat /etc/built"), "old root");
        let [one, other] = ["baked", "rebaked"].map(|name| self.run(name, "cat /etc/machine-id"));
        assert_ne!(one, other);

        self.ok(&["image", "remove", "tools"]);
        wait_until("the new build has gone", || deleted() == before + 2);
        ["baked", "rebaked"].iter().for_each(|name| _ = self.ok(&["release", name]));
    }
}
