//! An HTTP client that stands in for the browser.

use super::Machine;

pub(crate) async fn get(url: &str) -> reqwest::Response {
    reqwest::Client::builder().no_proxy().build().unwrap().get(url).send().await.unwrap()
}

/// Gives the name of the secret that the tokens are in.
pub(crate) async fn log_in(machine: &Machine, name: &str) -> String {
    let mut login = machine.start(&["mcp", "login", name, "--json"]);
    let page: reqwest::Url = login.message()["url"].as_str().unwrap().parse().unwrap();
    let redirect = page.query_pairs().find(|it| it.0 == "redirect_uri").unwrap().1;
    assert_eq!(get(&format!("{redirect}?code=forged&state=forged")).await.status(), 400);
    assert!(get(page.as_str()).await.text().await.unwrap().contains("logged in"));
    login.wait().ok().json()["secret"].as_str().unwrap().into()
}
