//! MCP over stdio. The controller runs the tools; only the workspace's files are reached from here.

mod workspace;

use anyhow::Result;
use bb_box_controller::tools::mcp::{Door, Request, Server};
use bb_box_protocol::api::{AnswerForm, CallTool, Errand, FrontEnd, ToolAnswer, ToolStep};
use bb_box_protocol::model::{Failure, ThreadName};
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;

use self::workspace::Workspace;
use crate::client::Client;

#[derive(clap::Args)]
pub struct Mcp {
    /// The thread whose agent it acts as. By default BB_THREAD_ID, or one named after the workspace.
    #[arg(long)]
    thread: Option<ThreadName>,
    /// The folder that box_copy and box_image_draft stay inside. The current one by default.
    #[arg(long, value_name = "FOLDER", default_value = ".", hide_default_value = true)]
    workspace: std::path::PathBuf,
}

struct ThroughApi {
    client: Client,
    workspace: Workspace,
}

impl Mcp {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let workspace = Workspace::at(&self.workspace)?;
        let thread = match (self.thread, client.agent_of.clone()) {
            (Some(named), Some(own)) if named != own => {
                let message =
                    format!("BB_THREAD_ID is {own}, so the server cannot act for another thread");
                return Err(Failure::refused(message, "Leave out --thread.").into());
            }
            (named, own) => named.or(own).map_or_else(|| workspace.thread_name(), Ok)?,
        };
        let mut client = client.clone();
        client.agent_of = Some(thread);
        match Server(ThroughApi { client, workspace }).serve(rmcp::transport::stdio()).await {
            Ok(running) => running.waiting().await.map(|_| 0).map_err(Into::into),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(0),
            Err(error) => Err(Failure::usage(
                format!("no MCP session began: {error}"),
                "Have an MCP client start this command.",
            )
            .into()),
        }
    }
}

impl Door for ThroughApi {
    async fn call(&self, call: CallTool, _: &Request) -> Result<ToolStep> {
        self.client.enter_project(self.workspace.root()).await?;
        let mut call = CallTool { front_end: FrontEnd::Stdio, ..call };
        let mut step = self.client.call(&call).await?;
        while let ToolStep::Errand { errand: Errand::Read { folder, paths, .. }, .. } = step {
            let files = call.arguments.entry("files").or_insert(serde_json::Value::Null);
            for (path, found) in self.workspace.read(&folder, paths).await? {
                files[path] = serde_json::to_value(found)?;
            }
            call.arguments.insert("folder".to_owned(), folder.into());
            step = self.client.call(&call).await?;
        }
        match step {
            ToolStep::Errand {
                errand: Errand::Copy { r#box, direction, in_box, local },
                answer,
            } => {
                let notices =
                    self.workspace.copy(&self.client, &r#box, direction, &in_box, &local).await?;
                let text = notices.into_iter().chain([answer.text]).collect::<Vec<_>>().join("\n");
                Ok(ToolStep::Answer(ToolAnswer { text, ..answer }))
            }
            ToolStep::Errand { errand: Errand::Fetch { r#box, snapshot, path, local }, answer } => {
                self.workspace.fetch(&self.client, &r#box, &snapshot, path, &local).await?;
                Ok(ToolStep::Answer(answer))
            }
            ToolStep::Errand { errand: Errand::Import { local, to }, answer } => {
                self.workspace.import(&self.client, &local, &to).await?;
                Ok(ToolStep::Answer(answer))
            }
            step => Ok(step),
        }
    }

    async fn answer(&self, call: AnswerForm, _: &Request) -> Result<ToolStep> {
        self.client.call(&call).await
    }
}
