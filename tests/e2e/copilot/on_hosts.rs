//! The CLI with a token, against the stand-in for GitHub.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::github::{GitHub, MODELS, TOKEN, account, coded, is_chat, isolated, json_reply};
use super::*;

const WITH_TOKEN: (&str, &str) = ("GITHUB_TOKEN", TOKEN);

/// A session of the built-in manifest, which is contained, with the default model.
async fn open_contained(laptop: &Machine) -> Attachment {
    let request = v1::CreateSessionRequest {
        source: Some(v1::create_session_request::Source::ManifestName("github-copilot".into())),
        caller_directory: laptop.text_path("work"),
        ..Default::default()
    };
    let client = laptop.client();
    let id = client.create_session(request).await.unwrap().session.unwrap().session_id;
    client.attach(&id, AttachIntent::Start).await.unwrap()
}

async fn open_direct(laptop: &Machine, model: &str) -> Attachment {
    laptop.open(&manifest(json!({"id": model, "provider": "github-copilot"}), &[])).await.1
}

/// The user's newest message, which the tests use to choose the stand-in's reply.
fn newest_message(request: &Request) -> &str {
    request.said("user").pop().unwrap()
}

/// Asserts that a message fails with this code and these words, and with none of GitHub's.
async fn fails(viewer: &mut Attachment, text: &str, code: &str, words: &[&str]) -> v1::Error {
    let error = turn(viewer, text).await.error.unwrap_or_else(|| panic!("`{text}` succeeded"));
    let has_words = words.iter().all(|word| error.message.contains(word));
    assert!(error.code == code && has_words, "{text}: {error:?}");
    assert!(!error.message.contains("GITHUB-WORDS"), "{error:?}");
    error
}

fn logged(laptop: &Machine, error: &v1::Error) -> String {
    laptop.run(&["logs", &error.correlation_id]).ok().stdout
}

#[track_caller]
fn assert_not_logged(laptop: &Machine, token: &str) {
    let mut grep = std::process::Command::new("grep");
    Running::start(grep.args(["-r", token]).arg(laptop.path("home/logs"))).wait().exits(1);
}

#[test]
fn with_default_settings_github_chooses_the_model_and_its_mcp_server_is_not_connected() {
    isolated(async |host| {
        let github = GitHub::start(host, |_| None).await;
        let laptop = github.laptop(&[]);
        laptop.set_secret("GITHUB_TOKEN", TOKEN);
        assert_eq!(laptop.run(&["run", "github-copilot", "-p", "Go"]).ok().stdout.trim(), "Hello");
        assert_eq!(turn(&mut open_direct(&laptop, "auto").await, "Go").await.final_text, "Hello");

        let launches = laptop.audited("launched");
        let clis = launches.iter().filter(|launch| launch["component"] == "model");
        assert_eq!(Vec::from_iter(clis.map(|launch| launch["backend"] == "mxc")), [true, false]);
        let chats = github.chats();
        assert_eq!(Vec::from_iter(chats.iter().map(|chat| &chat.body["model"])), [MODELS[1]; 2]);
        assert!(github.was_asked("/auto") && !github.was_asked("/mcp"));
        assert_eq!(laptop.audited("egress-refused"), [Value::Null; 0]);
    });
}

#[test]
fn a_search_of_githubs_repositories_waits_for_an_approval() {
    isolated(async |host| {
        let search = |repo| calls(&[("semantic_code_search", json!({"query": "q", "repo": repo}))]);
        let mut replies = [search("octo/refused"), search("octo/approved")].into_iter();
        let github =
            GitHub::start(host, move |request| is_chat(request).then(|| replies.next())?).await;
        let laptop = github.laptop(&[WITH_TOKEN]);
        let mut viewer = open_contained(&laptop).await;
        viewer.enqueue("Go").await.unwrap();
        for option in ["refuse", "once"] {
            let modal = next!(viewer, ModalRaised);
            assert!(!github.was_asked("/repos/"));
            respond(&mut viewer, &modal, Answer::OptionId(option.into())).await;
        }
        assert_eq!(next!(viewer, TurnCompleted).final_text, "Hello");
        assert!(github.was_asked("/repos/octo/approved/") && !github.was_asked("refused"));
    });
}

#[test]
fn a_patch_in_free_form_is_approved_and_applied() {
    isolated(async |host| {
        let github = GitHub::start(host, |request| {
            (is_chat(request) && roles(request) == "u").then(|| {
                let input = "*** Begin Patch\n*** Add File: made\n+text\n*** End Patch\n";
                let custom = json!({"name": "apply_patch", "input": input});
                let call = json!({"index": 0, "id": "a", "type": "custom", "custom": custom});
                finishing(&json!({"tool_calls": [call]}), "tool_calls")
            })
        })
        .await;
        let laptop = github.laptop(&[WITH_TOKEN]);
        let mut viewer = open_contained(&laptop).await;
        viewer.enqueue("Go").await.unwrap();
        let modal = next!(viewer, ModalRaised);
        assert!(!laptop.path("work/made").exists());
        respond(&mut viewer, &modal, Answer::OptionId("once".into())).await;
        assert_eq!(next!(viewer, TurnCompleted).final_text, "Hello");
        assert_eq!(laptop.read("work/made").trim(), "text");
    });
}

#[test]
fn a_failed_request_to_choose_a_model_neither_fails_a_turn_nor_hides_its_error() {
    isolated(async |host| {
        let github = GitHub::start(host, |request| match request.path.as_str() {
            "/auto" => Some(coded(404, "not_found")),
            "/models/session/intent" => Some(coded(403, "forbidden")),
            _ if is_chat(request) && newest_message(request).contains("EMPTY") => {
                Some(finishing(&json!({}), "stop"))
            }
            _ => None,
        })
        .await;
        let laptop = github.laptop(&[WITH_TOKEN]);
        let mut viewer = open_direct(&laptop, "auto").await;
        fails(&mut viewer, "EMPTY", "no-answer", &["an empty answer"]).await;
        assert_eq!(turn(&mut viewer, "Go").await.final_text, "Hello");
        assert!(github.was_asked("/models/session/intent"));
    });
}

#[test]
fn an_unknown_model_fails_the_turn_before_any_model_runs() {
    isolated(async |host| {
        let github = GitHub::start(host, |_| None).await;
        let laptop = github.laptop(&[WITH_TOKEN]);
        let contained = ["run", "github-copilot", "--param", "model=gpt-typo", "-p", "Go"];
        laptop.run(&contained).fails(&["no model `gpt-typo`", "`auto`"]);
        let mut viewer = open_direct(&laptop, "gpt-typo").await;
        let error = fails(&mut viewer, "Go", "not-found", &["`gpt-typo`"]).await;
        assert!(logged(&laptop, &error).contains(MODELS[1]));
        assert!(github.chats().is_empty());

        assert_eq!(turn(&mut open_direct(&laptop, MODELS[1]).await, "Go").await.error, None);
        assert_eq!(github.chats()[0].body["model"], MODELS[1]);
    });
}

#[test]
fn a_missing_a_classic_and_a_rejected_token_are_told_apart_and_a_good_one_mends_the_session() {
    isolated(async |host| {
        let github = GitHub::start(host, |_| None).await;
        for is_contained in [true, false] {
            let laptop = github.laptop(&[]);
            let mut viewer = if is_contained {
                open_contained(&laptop).await
            } else {
                open_direct(&laptop, "auto").await
            };
            let remedy = "`outrigger secret set GITHUB_TOKEN`";
            fails(&mut viewer, "Go", "unauthorized", &["has no GitHub token", remedy]).await;
            laptop.set_secret("GITHUB_TOKEN", "ghp_classic");
            fails(&mut viewer, "Go", "unauthorized", &["classic tokens", remedy]).await;
            laptop.set_secret("GITHUB_TOKEN", "github_pat_expired");
            let words = ["rejected the token `GITHUB_TOKEN`", remedy];
            let error = fails(&mut viewer, "Go", "unauthorized", &words).await;
            assert!(logged(&laptop, &error).contains("Bad credentials: [hidden]"));
            assert_not_logged(&laptop, "github_pat_expired");

            laptop.set_secret("GITHUB_TOKEN", TOKEN);
            assert_eq!(turn(&mut viewer, "Go").await.final_text, "Hello");
        }
    });
}

#[test]
fn a_token_in_the_manifest_is_named_as_such_and_a_closed_network_is_not_blamed_on_it() {
    isolated(async |host| {
        let github = GitHub::start(host, |_| None).await;
        let laptop = github.laptop(&[WITH_TOKEN, ("OTHER", "github_pat_other")]);
        let mut model = json!({"id": "auto", "provider": "github-copilot"});
        let mut offline = manifest(model.clone(), &[]);
        offline["template"]["metadata"] = json!({"trust-profile": "workspace"});
        let words = ["trust profile", "`api.github.com`"];
        fails(&mut laptop.open(&offline).await.1, "Go", "unavailable", &words).await;

        model["connection"] = json!({"apiKey": "${OTHER}"});
        let (_, mut viewer) = laptop.open(&manifest(model, &[])).await;
        fails(&mut viewer, "Go", "unauthorized", &["rejected the token in the model's `apiKey`"])
            .await;
    });
}

#[test]
fn a_refused_list_of_models_names_the_permission_that_a_token_needs() {
    isolated(async |host| {
        let is_granted = Arc::new(AtomicBool::new(false));
        let grant = is_granted.clone();
        let github = GitHub::start(host, move |request| {
            let is_refused = request.path == "/models" && !is_granted.load(Ordering::SeqCst);
            is_refused.then(|| coded(403, "forbidden"))
        })
        .await;
        let laptop = github.laptop(&[WITH_TOKEN]);
        let mut viewer = open_direct(&laptop, "auto").await;
        fails(&mut viewer, "Go", "unauthorized", &["`GITHUB_TOKEN`", "Copilot Requests"]).await;
        grant.store(true, Ordering::SeqCst);
        assert_eq!(turn(&mut viewer, "Go").await.final_text, "Hello");
    });
}

#[test]
fn each_refusal_of_a_model_request_says_what_to_do_and_the_session_goes_on() {
    isolated(async |host| {
        let github = GitHub::start(host, |request| {
            let message = is_chat(request).then(|| newest_message(request))?;
            Some(match message.rsplit('\n').next()? {
                "credit" => coded(402, "quota_exceeded"),
                "quota" => coded(429, "quota_exceeded"),
                "rate" => Reply { retry_after: "90000", ..coded(429, "user_weekly_rate_limited") },
                "disabled" => coded(400, "model_not_supported"),
                "filter" => coded(400, "content_filter"),
                "revoked" => json_reply(401, &json!({"error": {"message": TOKEN}})),
                _ => return None,
            })
        })
        .await;
        let laptop = github.laptop(&[WITH_TOKEN]);
        let mut viewer = open_direct(&laptop, MODELS[0]).await;
        for text in ["credit", "quota"] {
            let before = github.chats().len();
            let error = fails(&mut viewer, text, "no-credit", &["no quota or credit"]).await;
            assert!(!error.retryable && !error.message.contains("later"), "{error:?}");
            assert!(logged(&laptop, &error).contains("GITHUB-WORDS"));
            assert_eq!(github.chats().len(), before + 1, "{text}");
        }
        assert!(fails(&mut viewer, "rate", "unavailable", &["later"]).await.retryable);
        fails(&mut viewer, "disabled", "not-found", &[MODELS[0]]).await;
        fails(&mut viewer, "filter", "refused", &["content filter"]).await;
        fails(&mut viewer, "revoked", "unauthorized", &["rejected the token `GITHUB_TOKEN`"]).await;
        assert_eq!(turn(&mut viewer, "Go").await.final_text, "Hello");
        assert_not_logged(&laptop, TOKEN);
    });
}

#[test]
fn with_data_residency_every_request_goes_to_the_tenant() {
    isolated(async |host| {
        let github = GitHub::start(host, |_| None).await;
        let laptop = github.laptop(&[WITH_TOKEN, ("GH_HOST", "acme.ghe.com")]);
        assert_eq!(turn(&mut open_contained(&laptop).await, "Go").await.final_text, "Hello");
        assert_eq!(turn(&mut open_direct(&laptop, "auto").await, "Go").await.final_text, "Hello");
        let mut limited = manifest(json!({"id": "auto", "provider": "github-copilot"}), &[]);
        let profile = json!({"base-trust-profiles": ["workspace-online"], "allowed-hosts": ["api.acme.ghe.com"]});
        limited["template"]["metadata"] = json!({"trust-profile": profile});
        assert_eq!(turn(&mut laptop.open(&limited).await.1, "Go").await.final_text, "Hello");
        for request in github.requests() {
            let name = request.headers["host"].to_str().unwrap();
            assert!(name.ends_with(".acme.ghe.com"), "{name}{}", request.path);
        }
    });
}

#[test]
fn models_on_any_other_host_than_the_nodes_are_not_asked() {
    for (own, other) in [
        ("acme.ghe.com", "copilot-api.other.ghe.com"),
        ("acme.ghe.com", "api.individual.githubcopilot.com"),
        ("github.com", "copilot-api.acme.ghe.com"),
    ] {
        isolated(async |host| {
            let github = GitHub::start(host, move |request| {
                (request.path == "/copilot_internal/user").then(|| account(other))
            })
            .await;
            let laptop = github.laptop(&[WITH_TOKEN, ("GH_HOST", own)]);
            let mut viewer = open_direct(&laptop, "auto").await;
            fails(&mut viewer, "Go", "unauthorized", &["It was not sent", "`GH_HOST`"]).await;
            let refused = laptop.audited("egress-refused");
            assert_eq!(refused[0]["destination"], format!("https://{other}"));
            assert!(github.requests().iter().all(|request| request.headers["host"] != other));
        });
    }
}

#[test]
fn a_gh_host_that_has_no_copilot_starts_nothing_unless_the_model_has_an_endpoint() {
    isolated(async |host| {
        let github = GitHub::start(host, |_| None).await;
        let laptop = github.laptop(&[WITH_TOKEN, ("GH_HOST", "git.example.com")]);
        let mut viewer = open_contained(&laptop).await;
        fails(&mut viewer, "Go", "launch-failed", &["`GH_HOST` on `laptop`"]).await;
        assert!(laptop.audited("launched").is_empty());

        let model = Model::start([Reply::text("Offline")]);
        let (_, mut viewer) = laptop.open(&manifest(model.copilot(), &[])).await;
        assert_eq!(turn(&mut viewer, "Go").await.final_text, "Offline");
        assert!(github.requests().is_empty());
    });
}
