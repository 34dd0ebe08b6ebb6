//! The tools over MCP. One server does for stdio, in the CLI, and for HTTP, in the controller.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Result;
use bb_box_protocol::api::{AnswerForm, CallTool, Form, FrontEnd, ToolAnswer, ToolStep};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ElicitRequest,
    ElicitRequestParams, ElicitResult, ElicitationAction, ElicitationSchema, Implementation,
    InputRequest, InputRequiredResult, ListResourcesResult, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ReadResourceRequestParams,
    ReadResourceResponse, ReadResourceResult, Resource, ResourceContents, ServerCapabilities,
    ServerConfig, Tool, ToolAnnotations,
};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};

use super::{Definition, Effect, definitions, wording};
use crate::Controller;
use crate::access::Pass;

const SKILL: &str = include_str!("../../../packaging/bb-plugin/skills/bb-box/SKILL.md");
const SKILL_URI: &str = "skill://bb-box/SKILL.md";

/// The form's one field, and its key among a call's questions.
const YES: &str = "restore";

/// Some clients give up on a call that is silent for a minute.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(15);
const IDLE_SESSION_LIFE: Duration = Duration::from_secs(24 * 3600);

pub type Request = rmcp::service::RequestContext<RoleServer>;

/// The way from a server to the controller. It does any errand itself.
pub trait Door: Send + Sync + 'static {
    fn call(
        &self,
        call: CallTool,
        request: &Request,
    ) -> impl Future<Output = Result<ToolStep>> + Send;

    fn answer(
        &self,
        call: AnswerForm,
        request: &Request,
    ) -> impl Future<Output = Result<ToolStep>> + Send;
}

pub struct Server<D>(pub D);

static TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    let describe = |Definition { name, description, parameters, effect, .. }| {
        let hints = ToolAnnotations::new()
            .read_only(effect == Effect::Reads)
            .destructive(effect == Effect::Destroys)
            .open_world(name == "box_run");
        Tool::new(name, description, parameters).annotate(hints)
    };
    definitions().into_iter().filter(|tool| !tool.needs_bb).map(describe).collect()
});

impl<D: Door> ServerHandler for Server<D> {
    fn get_info(&self) -> ServerConfig {
        let after_front_matter = SKILL.splitn(3, "---").last().unwrap_or_default();
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_resources().build())
            .with_server_info(Implementation::new("bb-box", env!("CARGO_PKG_VERSION")))
            .with_instructions(after_front_matter.trim())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Request,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(TOOLS.clone()))
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Request,
    ) -> Result<ListResourcesResult, ErrorData> {
        let skill = Resource::new(SKILL_URI, "bb-box")
            .with_description("How to work with boxes.")
            .with_mime_type("text/markdown");
        Ok(ListResourcesResult::with_all_items(vec![skill]))
    }

    async fn read_resource(
        &self,
        wanted: ReadResourceRequestParams,
        _: Request,
    ) -> Result<ReadResourceResponse, ErrorData> {
        if wanted.uri != SKILL_URI {
            return Err(ErrorData::resource_not_found(
                format!("the only resource is {SKILL_URI}"),
                None,
            ));
        }
        Ok(ReadResourceResult::new(vec![ResourceContents::text(SKILL, SKILL_URI)]).into())
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        request: Request,
    ) -> Result<CallToolResponse, ErrorData> {
        if TOOLS.iter().all(|tool| tool.name != call.name) {
            return Err(ErrorData::invalid_params("there is no such tool", None));
        }
        let response = tokio::select! {
            response = self.converse(call, &request) => response,
            () = request.ct.cancelled() => return Err(ErrorData::internal_error("the call was cancelled", None)),
            never = show_life(&request) => never,
        };
        Ok(response.unwrap_or_else(|error| result_of(wording::refusal(error.into()))))
    }
}

impl<D: Door> Server<D> {
    /// A client of 2026-07-28 or later gets a form as the result, and calls again with the answer. An
    /// earlier one is asked while the call waits.
    async fn converse(
        &self,
        call: CallToolRequestParams,
        request: &Request,
    ) -> Result<CallToolResponse> {
        let mut step = match call.request_state {
            Some(form) => {
                let reply = call.input_responses.and_then(|mut replies| replies.remove(YES));
                let yes = is_yes(reply.and_then(|reply| serde_json::from_value(reply).ok()));
                self.0.answer(AnswerForm { form, yes }, request).await?
            }
            None => {
                let elicitation =
                    request.client_capabilities().and_then(|client| client.elicitation);
                let call = CallTool {
                    name: call.name.into_owned(),
                    arguments: call.arguments.unwrap_or_default(),
                    front_end: FrontEnd::Http,
                    can_ask: elicitation.is_some_and(|modes| modes.supports_form()),
                };
                self.0.call(call, request).await?
            }
        };
        loop {
            let form = match step {
                ToolStep::Answer(answer) => return Ok(result_of(answer)),
                ToolStep::Form(form) => form,
                ToolStep::Errand { .. } => anyhow::bail!("this front end cannot do that"),
            };
            let question = question_of(&form)?;
            if request.protocol_version().is_some_and(|version| !version.has_initialize()) {
                let questions =
                    [(YES.to_owned(), InputRequest::Elicitation(ElicitRequest::new(question)))];
                return Ok(InputRequiredResult::new(Some(questions.into()), Some(form.id)).into());
            }
            let patience = Duration::from_secs(form.timeout_seconds.into());
            let reply =
                request.peer.create_elicitation_with_timeout(question, Some(patience)).await;
            step = self
                .0
                .answer(AnswerForm { form: form.id, yes: is_yes(reply.ok()) }, request)
                .await?;
        }
    }
}

/// With a field to set, as some clients accept an empty form without showing it.
fn question_of(form: &Form) -> Result<ElicitRequestParams> {
    let field = serde_json::json!({ "type": "boolean", "title": form.title, "default": false });
    let schema =
        serde_json::json!({ "type": "object", "properties": { YES: field }, "required": [YES] });
    Ok(ElicitRequestParams::FormElicitationParams {
        meta: None,
        message: format!("{}\n{}", form.title, form.lines.join("\n")),
        requested_schema: serde_json::from_value::<ElicitationSchema>(schema)?,
    })
}

fn is_yes(reply: Option<ElicitResult>) -> bool {
    let accepted = reply.filter(|reply| reply.action == ElicitationAction::Accept);
    accepted.and_then(|reply| reply.content).is_some_and(|content| content[YES] == true)
}

fn result_of(answer: ToolAnswer) -> CallToolResponse {
    let mut result = CallToolResult::success(vec![ContentBlock::text(answer.text)]);
    (result.structured_content, result.is_error) =
        (Some(answer.structured.into()), Some(answer.is_error));
    result.into()
}

async fn show_life<T>(request: &Request) -> T {
    let mut waited = Duration::ZERO;
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        waited += PROGRESS_INTERVAL;
        if let Some(token) = request.meta.get_progress_token() {
            request
                .peer
                .notify_progress(ProgressNotificationParam::new(token, waited.as_secs_f64()))
                .await
                .ok();
        }
    }
}

/// Each request has the rights of its own credential, whatever session it is in.
pub struct InController(Arc<Controller>);

impl InController {
    async fn as_caller<F: Future<Output = Result<ToolStep>>>(
        &self,
        request: &Request,
        act: impl FnOnce(crate::Caller) -> F,
    ) -> Result<ToolStep> {
        let http = request.extensions.get::<axum::http::request::Parts>();
        let pass = anyhow::Context::context(
            http.and_then(|parts| parts.extensions.get::<Pass>()),
            "the call has no credential",
        )?;
        tokio::select! {
            step = act(pass.caller.clone()) => step,
            () = self.0.when_revoked(pass) => anyhow::bail!("the credential was revoked"),
        }
    }
}

impl Door for InController {
    async fn call(&self, call: CallTool, request: &Request) -> Result<ToolStep> {
        self.as_caller(request, |caller| async move { self.0.call_tool(&caller, call).await }).await
    }

    async fn answer(&self, call: AnswerForm, request: &Request) -> Result<ToolStep> {
        self.as_caller(request, |caller| async move { self.0.answer_form(&caller, call).await })
            .await
    }
}

pub(crate) fn over_http(
    controller: &Arc<Controller>,
) -> StreamableHttpService<Server<InController>, LocalSessionManager> {
    // The credential is the guard, under whatever name the controller is reached. No page may call.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .enforce_origin_validation()
        .with_max_request_body_bytes(crate::api::BODY_LIMIT);
    let mut sessions = LocalSessionManager::default();
    sessions.session_config.keep_alive = Some(IDLE_SESSION_LIFE);
    let controller = Arc::clone(controller);
    StreamableHttpService::new(
        move || Ok(Server(InController(Arc::clone(&controller)))),
        sessions.into(),
        config,
    )
}
