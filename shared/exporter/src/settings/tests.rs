use super::*;

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

/// With an endpoint, unless `variables` has another.
fn read(variables: &[(&str, &str)]) -> Result<Option<Settings>, String> {
    let all = [variables, &[(ENDPOINT, "http://localhost:4318")]].concat();
    Settings::read(|name| {
        all.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
    })
}

#[test]
fn traces_are_off_without_an_endpoint_or_when_switched_off_and_nothing_else_is_read() {
    for off in [(ENDPOINT, ""), ("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_TRACES_EXPORTER", "none")] {
        assert_eq!(read(&[off, ("OTEL_TRACES_SAMPLER", "wrong")]), Ok(None), "{off:?}");
    }
    assert!(read(&[("OTEL_SDK_DISABLED", "false")]).unwrap().is_some());
}

#[test]
fn a_variable_for_traces_wins_and_grpc_without_a_scheme_means_tls() {
    let grpc = [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "localhost:4317"),
    ];
    let settings = read(&grpc).unwrap().unwrap();
    assert!(settings.is_grpc && settings.is_tls);
    let insecure = [&grpc[..], &[("OTEL_EXPORTER_OTLP_INSECURE", "true")]].concat();
    assert!(!read(&insecure).unwrap().unwrap().is_tls);
}

#[test]
fn a_wrong_value_is_refused_by_its_variables_name_and_never_repeated() {
    let ratio = ("OTEL_TRACES_SAMPLER", "parentbased_traceidratio");
    for wrong in [
        (ENDPOINT, "localhost:4318"),
        (ENDPOINT, "ftp://localhost"),
        ("OTEL_SDK_DISABLED", "yes"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization: Bearer hush"),
        ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "two words=hush"),
        ("OTEL_RESOURCE_ATTRIBUTES", "a=b,=c"),
        ("OTEL_TRACES_SAMPLER", "sometimes"),
        ("OTEL_TRACES_SAMPLER_ARG", "1.5"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "5s"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "-4"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "/dev/null"),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "/no/such/file"),
    ] {
        let message = read(&[wrong, ratio]).unwrap_err();
        assert!(message.starts_with(&format!("`{}` must", wrong.0)), "{message}");
        assert!(wrong.0 == ENDPOINT || !message.contains(wrong.1), "{message}");
    }
}
