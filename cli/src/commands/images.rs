//! What is built of each image.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bb_box_protocol::api::{
    BoxView, BuildOutcome, BuildRequest, BuildState, BuildView, CheckStatus, ListBuilds,
    ListVersions, NextToRefresh, OperationRequest, ShowImage, ToolVersion,
};
use bb_box_protocol::model::{BackendId, Failure, HostName, ImageName, Printable};
use serde::Serialize;

use crate::arguments::Repeatable;
use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Images {
    /// List each image on each backend, with its build and what is in it.
    List {
        /// Also print the output of each one's last build.
        #[arg(long)]
        output: bool,
    },
    /// Build an image now, on each backend that can. The old build stays unless the new one passes.
    Build(Build),
    /// Rebuild what is stale, most needed first. It exits with 1 if a build fails.
    Refresh {
        /// Take the pinned versions of the tools, and upgrade no package.
        #[arg(long)]
        pinned: bool,
        /// Start no build after this long.
        #[arg(long, default_value = "4", value_parser = hours)]
        hours: Duration,
    },
    /// Show the version of each tool that a standard build would take now. It exits with 1 if an
    /// upstream does not answer.
    Versions {
        /// For a build with --pinned. No upstream is asked.
        #[arg(long)]
        pinned: bool,
    },
}

#[derive(clap::Args)]
pub struct Build {
    /// A project's image or standard, after a backend if only that one is meant: local/rust-tools.
    #[arg(value_name = "[BACKEND/]NAME")]
    image: String,
    /// Only for this kind of box.
    #[arg(long)]
    kind: Option<String>,
    /// Only on this host.
    #[arg(long)]
    host: Option<HostName>,
    /// For standard: take the pinned versions of the tools, and upgrade no package.
    #[arg(long)]
    pinned: bool,
}

fn hours(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|it: f64| Duration::try_from_secs_f64(it * 3600.0).ok());
    time.ok_or("give a number of hours, such as 4 or 0.5")
}

/// How one build of several went.
#[derive(Serialize)]
struct Built {
    #[serde(skip)]
    title: String,
    image: ImageName,
    kind: String,
    host: HostName,
    backend: BackendId,
    /// False if the time limit had passed.
    started: bool,
    #[serde(flatten)]
    outcome: BuildOutcome,
}

impl Built {
    fn unstarted(view: &BuildView) -> Self {
        let BuildView { image, kind, host, backend, .. } = view.clone();
        let (title, outcome) = (view.title(), BuildOutcome::default());
        Self { title, image, kind, host, backend, started: false, outcome }
    }

    /// A refusal is a failure of this build, and leaves the others to go on.
    async fn run(view: &BuildView, pinned: bool, ui: &Ui, client: &Client) -> Self {
        ui.note(format!("Building {}…", view.title()));
        let ended = build(view.request(pinned), ui, client).await.map(|(outcome, _)| outcome);
        let outcome = ended.map_err(Failure::from).unwrap_or_else(|failure| BuildOutcome {
            problem: Some(format!("{failure}. {}", failure.next.trim_end_matches('.'))),
            ..Default::default()
        });
        if !outcome.passed && !ui.json {
            ui.note(outcome.details().trim_end());
        }
        Self { started: true, outcome, ..Self::unstarted(view) }
    }

    fn line(&self) -> String {
        match &self.outcome.problem {
            _ if !self.started => format!("{}: not started, as the time was up.", self.title),
            None => {
                format!("{}: built. Its script took {:.1} s.", self.title, self.outcome.seconds)
            }
            Some(why) => format!("{}: failed: {}.", self.title, Printable(why)),
        }
    }
}

pub async fn build(
    request: BuildRequest,
    ui: &Ui,
    client: &Client,
) -> Result<(BuildOutcome, BoxView)> {
    let once = Repeatable { request: None };
    let report = client.operate(ui, OperationRequest::Build(request), &once).await?;
    Ok((report.build.context("the report is not a build's")?, report.r#box))
}

fn summarise(built: &[Built], ui: &Ui) -> Result<u8> {
    ui.result(&built, || built.iter().map(Built::line).collect::<Vec<_>>().join("\n"))?;
    Ok(built.iter().any(|one| one.outcome.problem.is_some()).into())
}

impl Images {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        match self {
            Self::List { output } => {
                let views = client.call(&ListBuilds {}).await?;
                ui.result(&views, || describe(&views, output))
            }
            Self::Build(command) => command.run(ui, client).await,
            Self::Versions { pinned } => {
                let tools = client.call(&ListVersions { pinned }).await?;
                let row = |ToolVersion { name, pin, version, problem }: &ToolVersion| {
                    let unknown = || format!("unknown: {}", problem.as_deref().unwrap_or_default());
                    let version = version.clone().unwrap_or_else(unknown);
                    vec![name.clone(), pin.clone(), Printable(&version).to_string()]
                };
                ui.result(&tools, || {
                    ui::table(&["TOOL", "PIN", "VERSION"], tools.iter().map(row))
                })?;
                Ok(tools.iter().any(|tool| tool.problem.is_some()).into())
            }
            Self::Refresh { pinned, hours } => {
                let (began, mut built) = (Instant::now(), Vec::<Built>::new());
                loop {
                    let tried = built.iter().map(|one| one.title.clone()).collect();
                    let due = client.call(&NextToRefresh { tried }).await?;
                    let Some(next) = due.first().filter(|_| began.elapsed() < hours) else {
                        built.extend(due.iter().map(Built::unstarted));
                        break;
                    };
                    built.push(Built::run(next, pinned, ui, client).await);
                }
                for view in client.call(&ListBuilds {}).await? {
                    let title = view.title();
                    if view.state == BuildState::Failed && built.iter().all(|it| it.title != title)
                    {
                        ui.note(format!(
                            "{title} failed before, and is not built again until it changes."
                        ));
                    }
                }
                if built.is_empty() {
                    ui.hint("No image is due.");
                }
                summarise(&built, ui)
            }
        }
    }
}

impl Build {
    async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        let (backend, name) = match self.image.split_once('/') {
            Some((backend, name)) => (Some(backend.parse::<BackendId>()?), name.parse()?),
            None => (None, self.image.parse::<ImageName>()?),
        };
        let mut views = client.call(&ListBuilds {}).await?;
        views.retain(|view| {
            view.image == name
                && backend.as_ref().is_none_or(|backend| *backend == view.backend)
                && self.host.as_ref().is_none_or(|host| *host == view.host)
        });
        match self.kind {
            // A kind that has had no box is not listed yet.
            Some(kind) if name.is_standard() => {
                views.dedup_by_key(|view| (view.host.clone(), view.backend.clone()));
                views.iter_mut().for_each(|view| view.kind.clone_from(&kind));
            }
            Some(kind) => views.retain(|view| view.kind == kind),
            None => {}
        }
        let why = views.iter().find_map(|view| view.not_baked.clone());
        views.retain(|view| view.not_baked.is_none());
        if views.is_empty() {
            if !name.is_standard() {
                client.call(&ShowImage { name: name.clone() }).await?;
            }
            let why = why.unwrap_or_else(|| "no open backend has it where you asked".to_owned());
            let message = format!("{name} is not built, as {why}");
            return Err(Failure::refused(message, "See `bb-box images list`.").into());
        }
        let mut built = Vec::new();
        for view in &views {
            built.push(Built::run(view, self.pinned, ui, client).await);
        }
        summarise(&built, ui)
    }
}

/// A table, then what the doctor would say.
pub fn describe(views: &[BuildView], with_output: bool) -> String {
    let row = |view: &BuildView| {
        let record = view.record.as_ref();
        let tools = record.iter().flat_map(|record| &record.tools);
        let tools: Vec<_> = tools.map(|(name, version)| format!("{name} {version}")).collect();
        vec![
            view.image.to_string(),
            view.kind.clone(),
            view.backend.to_string(),
            view.host.to_string(),
            view.state.to_string(),
            record.map(|record| ui::when(record.built)).unwrap_or_default(),
            record.map(|record| format!("{:.1} GiB", record.size_gib)).unwrap_or_default(),
            Printable(&tools.join(", ")).to_string(),
        ]
    };
    let header = ["IMAGE", "KIND", "BACKEND", "HOST", "STATE", "BUILT", "SIZE", "TOOLS"];
    let mut text = ui::table(&header, views.iter().map(row));
    let findings = views.iter().flat_map(|view| &view.findings);
    for finding in findings.filter(|finding| finding.status != CheckStatus::Ok) {
        text += &format!("\n{}: {}", finding.status, Printable(&finding.detail));
    }
    for view in views.iter().filter(|_| with_output) {
        if let Some(last) = &view.last {
            let (title, details) = (view.title(), last.details());
            text += &format!("\n\n{title}, {}:\n{}", ui::when(last.at), details.trim_end());
        }
    }
    text
}
