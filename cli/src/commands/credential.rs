use anyhow::Result;
use bb_box_protocol::api::{CredentialView, IssueCredential, ListCredentials, RevokeCredentials};
use bb_box_protocol::model::{CredentialId, ThreadName};

use crate::client::Client;
use crate::ui::{self, Ui};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Credential {
    /// Print a new credential with the rights of a thread's agent. It is shown only once.
    Issue {
        /// The thread. Any name will do.
        thread: ThreadName,
    },
    /// List the credentials that were issued.
    List,
    /// Revoke a credential at once, and end what it has open.
    ///
    /// Those in its thread's boxes end too, and each box gets a new one at its next start.
    #[command(group = clap::ArgGroup::new("which").required(true))]
    Revoke {
        /// Its ID, from `credential list`.
        #[arg(group = "which")]
        id: Option<CredentialId>,
        /// All of this thread's.
        #[arg(long, group = "which")]
        thread: Option<ThreadName>,
    },
}

fn table(views: &[CredentialView]) -> String {
    let row = |view: &CredentialView| {
        vec![view.id.to_string(), view.thread.to_string(), ui::when(view.issued_at)]
    };
    ui::table(&["ID", "THREAD", "ISSUED"], views.iter().map(row))
}

impl Credential {
    pub async fn run(self, ui: &Ui, client: &Client) -> Result<u8> {
        match self {
            Self::Issue { thread } => {
                let issued = client.call(&IssueCredential { thread }).await?;
                let printed = ui.result(&issued, || issued.credential.clone());
                ui.hint(format!("To revoke it: bb-box credential revoke {}", issued.view.id));
                printed
            }
            Self::List => {
                let views = client.call(&ListCredentials {}).await?;
                ui.result(&views, || table(&views))
            }
            Self::Revoke { id, thread } => {
                let which = id.map(RevokeCredentials::Id).or(thread.map(RevokeCredentials::Thread));
                let views = client
                    .call(&anyhow::Context::context(which, "no credential is named")?)
                    .await?;
                ui.result(&views, || format!("Revoked {} issued credentials.", views.len()))
            }
        }
    }
}
