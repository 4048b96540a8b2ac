//! Pictures and texts that go with a message.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::*;

fn sent_picture(request: &Request) -> image::DynamicImage {
    let body = request.body.to_string();
    let data = body.split(";base64,").nth(1).unwrap().split('"').next().unwrap();
    image::load_from_memory(&BASE64_STANDARD.decode(data).unwrap()).unwrap()
}

#[test]
fn a_large_picture_is_scaled_down_and_a_text_is_sent_under_its_name() {
    let laptop = Machine::founder();
    let model = Model::answering(|_| Reply::text("Seen."));
    let large = picture(&laptop, "large.png", 640);
    assert!(std::fs::metadata(&large).unwrap().len() > 1 << 20);
    let notes = laptop.write("my notes.txt", "\u{feff}Grüße\r\n");
    let flags = ["--attach", &large, "--attach", &notes, "-p", "Look"];
    laptop.run_agent(&manifest(model.definition(), &[]), &flags).ok();
    let request = &model.requests()[0];
    assert!(sent_picture(request).width() > 300);
    assert_eq!(
        request.body["messages"][0]["content"][0]["text"],
        "Look\n\n<file path=\"my notes.txt\">\nGrüße\r\n\n</file>"
    );

    let archive =
        laptop.write("archive", laptop.run(&["export", &laptop.session("id")]).ok().stdout);
    let imported = laptop.run(&["import", &archive, "--json"]).ok().json();
    laptop.run(&["send", imported["id"].as_str().unwrap(), "--wait", "Again"]).ok();
    assert_eq!(sent_picture(&model.requests()[1]), sent_picture(request));
}

#[test]
fn copilot_is_sent_a_picture() {
    let laptop = Machine::founder();
    let model = Model::start([Reply::text("Seen.")]);
    let small = picture(&laptop, "small.png", 8);
    laptop.run_agent(&manifest(model.copilot(), &[]), &["--attach", &small, "-p", "Look"]).ok();
    assert_eq!(sent_picture(&model.requests()[0]).width(), 8);
}

#[test]
fn a_file_that_cannot_be_attached_is_named_and_no_session_is_made() {
    let laptop = Machine::founder();
    let whole = std::fs::read(picture(&laptop, "cut.png", 32)).unwrap();
    std::fs::write(laptop.path("work/cut.png"), &whole[..200]).unwrap();
    std::fs::write(laptop.path("work/wide.txt"), b"\xff\xfeh\0i\0").unwrap();
    laptop.write("work/long.txt", "a".repeat(2 << 20));
    let cases = [
        ("cut.png", "damaged"),
        ("wide.txt", "neither UTF-8"),
        ("long.txt", "1 MiB"),
        ("none", "No such file"),
        (".", "directory"),
        ("/dev/zero", "32 MiB"),
    ];
    for (file, cause) in cases {
        laptop.run(&["run", "echo", "--attach", file, "-p", "Look"]).fails(&[cause]);
    }
    assert_eq!(laptop.run(&["sessions", "--json"]).ok().json(), json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_named_file_is_found_and_read_in_the_sandbox_of_the_machine_that_has_it() {
    let (laptop, worker) = Machine::pair();
    for path in
        ["src/parser.rs", "docs/a parser.md", "src/paint/ruler.rs", "target/parser.o", ".env"]
    {
        worker.write(&format!("work/{path}"), format!("text of {path}"));
    }
    worker.write("work/.gitignore", "target");
    picture(&worker, "work/shot.png", 8);
    let outside = worker.write("private", "not for the model");
    std::os::unix::fs::symlink(&outside, worker.path("work/link")).unwrap();
    let flags =
        ["run", "--model", "echo/echo", "--tools-on", "worker", "--cwd", "~/work", "--detach"];
    let id = laptop.run(&flags).ok().stdout.trim().to_owned();
    let client = laptop.client();

    let found = client.find_files(&id, "Parser").await.unwrap();
    assert_eq!(found, ["src/parser.rs", "docs/a parser.md"]);
    assert_eq!(client.find_files(&id, "pntrl").await.unwrap(), ["src/paint/ruler.rs"]);
    assert_eq!(client.read_file(&id, "shot.png").await.unwrap().media_type, "image/png");
    assert_eq!(client.read_file(&id, ".env").await.unwrap_err().code(), Code::Unauthorized);
    for path in [&outside, "link", "../private"] {
        let error = client.read_file(&id, path).await.unwrap_err();
        assert!(!error.members().message.contains("private"));
    }

    laptop.run(&["stop", &id]).ok();
    let message = input("", "See @src/parser.rs, @nobody and `@.env`.");
    let Do::EnqueueInput(sent) =
        outrigger_fleet::input::attach_mentions(&client, &id, message).await.unwrap()
    else {
        panic!()
    };
    let files = Vec::from_iter(sent.parts.iter().filter_map(|part| part.as_media()?.as_text()));
    assert_eq!(files, ["text of src/parser.rs"]);
}
