//! Who is calling, and what they can see. What an agent may then do is in `rules::agent`.

mod credentials;
mod sight;

use bb_box_protocol::model::{Failure, OperationId, Taker, ThreadName};

pub use self::credentials::{Credentials, Pass, is_same, secret};

#[derive(Clone, Debug, PartialEq)]
pub enum Caller {
    Person,
    Agent(ThreadName),
    /// With a box's own credential. Nobody is there to ask for a yes.
    InBox(ThreadName),
    /// An agent's restore, after its form was answered with a yes.
    AgentWithYes(ThreadName),
}

impl Caller {
    pub fn thread(&self) -> Option<&ThreadName> {
        match self {
            Self::Person => None,
            Self::Agent(thread) | Self::InBox(thread) | Self::AgentWithYes(thread) => Some(thread),
        }
    }

    pub fn taker(&self) -> Taker {
        self.thread().cloned().map_or(Taker::Person, Taker::Agent)
    }

    pub fn require_person(&self) -> Result<(), Failure> {
        let refusal = |thread| {
            Failure::refused(
                format!("only the person can do this, and the call is from an agent of {thread}"),
                "Ask the person to do it.",
            )
        };
        self.thread().map(refusal).map_or(Ok(()), Err)
    }

    /// The thread that a call is about. An agent's is always its own.
    pub fn thread_meant(&self, named: Option<&ThreadName>) -> Result<Option<ThreadName>, Failure> {
        match (self.thread(), named) {
            (Some(own), Some(other)) if own != other => Err(Failure::refused(
                format!("an agent of the thread {own} cannot name another thread"),
                "Leave the thread out.",
            )),
            (own, named) => Ok(own.or(named).cloned()),
        }
    }

    /// Each thread has operation IDs of its own, so that none can follow or block another's.
    pub fn own_id(&self, id: OperationId) -> OperationId {
        self.thread().map_or(id.clone(), |thread| OperationId::from_key(&format!("{thread} {id}")))
    }
}
