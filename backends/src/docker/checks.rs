//! What the doctor shows of a Docker backend.

use bb_box_protocol::api::Finding;
use bb_box_protocol::model::Failure;

use super::Docker;

impl Docker {
    pub(super) async fn examine(&self) -> Vec<Finding> {
        let (id, name) = ("docker-daemon", "Docker's daemon");
        let info = match self.engine.api.info().await {
            Ok(info) => info,
            Err(error) => {
                let detail = format!("It does not answer: {error}.");
                return vec![Finding::fail(id, name, detail, "Start Docker on the host.")];
            }
        };
        let has_limits =
            [info.memory_limit, info.cpu_cfs_quota, info.pids_limit] == [Some(true); 3];
        let (version, driver) =
            (info.server_version.unwrap_or_default(), info.driver.unwrap_or_default());
        let mut findings = vec![if has_limits {
            Finding::ok(id, name, format!("Docker {version}, with {driver}."))
        } else {
            let fix = "Turn on the kernel's cpu, memory and pids cgroup controllers.";
            Finding::fail(id, name, format!("Docker {version} cannot hold a box to its size."), fix)
        }];

        let (id, name) = ("docker-image", "The image for new boxes");
        findings.push(match self.has_base_image().await.map_err(Failure::from) {
            Ok(true) => Finding::ok(id, name, "Docker has it."),
            Ok(false) => Finding::ok(id, name, "The first box builds it."),
            Err(failure) => {
                Finding::fail(id, name, format!("No box can be made: {failure}."), failure.next)
            }
        });

        findings.extend(self.privileged.then(|| {
            Finding::warn(
                "docker-privileged",
                "Docker inside boxes",
                "Boxes of the kind linux-docker are privileged: whatever runs in one can become root on the host.",
                "Unless you trust all that they run, set the backend's field privileged to false.",
            )
        }));
        findings
    }
}
