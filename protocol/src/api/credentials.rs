//! Credentials with the rights of one thread's agent, and the person's way in to the web page.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{CredentialId, ThreadName};

/// Makes a credential for a thread's agent.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IssueCredential {
    pub thread: ThreadName,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IssuedCredential {
    #[serde(flatten)]
    pub view: CredentialView,
    /// The bearer token. It is shown this once.
    pub credential: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CredentialView {
    pub id: CredentialId,
    pub thread: ThreadName,
    #[schemars(with = "String")]
    pub issued_at: Timestamp,
}

/// Lists the credentials that were issued and not revoked.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ListCredentials {}

/// Revokes credentials at once, and ends what they have open. Those in the thread's boxes end too,
/// and each box gets a new one at its next start.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum RevokeCredentials {
    Id(CredentialId),
    Thread(ThreadName),
}

/// Gives the web page's URL, on the controller's loopback.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct FindPage {}

/// Makes a link that signs a browser in to the web page.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MakeSignInLink {
    /// Whose image New box offers first.
    pub project: Option<crate::model::Project>,
}

/// Both URLs are on the controller's loopback.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SignInLink {
    /// It works once.
    pub url: String,
    #[schemars(with = "String")]
    pub expires_at: Timestamp,
    /// The page itself, for a browser that has signed in.
    pub page: String,
}
