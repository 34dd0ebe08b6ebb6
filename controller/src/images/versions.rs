//! Asks the tools' upstreams what a standard build would take. A build asks for itself, from its box.

use std::time::Duration;

use anyhow::{Context, Result};
use bb_box_protocol::api::{ListVersions, ToolVersion};
use futures_util::future::join_all;
use reqwest::Client;
use serde::Deserialize;

use super::scripts::PINS;
use crate::Controller;
use crate::config::{Config, GITHUB_URL, NPM_URL};

const NPMS_OWN_REGISTRY: &str = "https://registry.npmjs.org";
const PATIENCE: Duration = Duration::from_secs(20);

async fn latest_gh(http: &Client, config: &Config) -> Result<String> {
    let url = format!("{}/cli/cli/releases/latest", config.get::<String>(&GITHUB_URL, ""));
    let page = http.get(url).send().await?.error_for_status()?;
    let (_, version) = page.url().path().rsplit_once("/tag/v").context("it names no release")?;
    Ok(version.to_owned())
}

async fn latest_on_npm(http: &Client, config: &Config, package: &str) -> Result<String> {
    #[derive(Deserialize)]
    struct Manifest {
        version: String,
    }
    let given: String = config.get(&NPM_URL, "");
    let registry = if given.is_empty() { NPMS_OWN_REGISTRY } else { &given };
    let answer = http.get(format!("{registry}/{package}/latest")).send().await?;
    Ok(answer.error_for_status()?.json::<Manifest>().await?.version)
}

impl Controller {
    pub async fn list_versions(&self, call: ListVersions) -> Result<Vec<ToolVersion>> {
        let (config, http) = (self.config.current(), Client::builder().timeout(PATIENCE).build()?);
        let resolve = async |line: &'static str| {
            let mut columns = line.split('\t');
            let (name, pin) = (columns.next()?, columns.next()?.to_owned());
            let found = match (name, columns.next()) {
                _ if call.pinned => Ok(pin.clone()),
                (_, Some(package)) => latest_on_npm(&http, &config, package).await,
                ("gh", None) => latest_gh(&http, &config).await,
                (_, None) => Ok(pin.clone()),
            };
            let problem = found.as_ref().err().map(|error| format!("{error:#}"));
            Some(ToolVersion { name: name.to_owned(), pin, version: found.ok(), problem })
        };
        let asked: Vec<_> = PINS.lines().map(resolve).collect();
        Ok(join_all(asked).await.into_iter().flatten().collect())
    }
}
