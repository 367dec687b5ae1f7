//! TLS and passwords.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};

use crate::support::assertions::assert_contains;
use crate::support::files::create_temp_dir;
use crate::support::http::{fetch_metrics, fetch_until_contains};
use crate::support::postgres::Postgres;
use crate::support::server::Server;
use crate::support::sources::{
    MISSING_ID, USERS_SCHEMA, format_source, wait_for_answer, wait_for_source_error,
};
use crate::support::tls::CertificateAuthority;

const ACCESS_RULES: &str = "local all postgres trust
    hostssl all scram 127.0.0.1/32 scram-sha-256
    host all legacy 127.0.0.1/32 md5
    host all cleartext 127.0.0.1/32 password
    hostssl all certified 127.0.0.1/32 trust clientcert=verify-ca\n";
const ROLES: &str =
    "CREATE ROLE scram LOGIN SUPERUSER PASSWORD 'sesame/é'; CREATE ROLE certified LOGIN SUPERUSER;
    CREATE ROLE cleartext LOGIN SUPERUSER PASSWORD 'sesame';
    SET password_encryption = md5; CREATE ROLE legacy LOGIN SUPERUSER PASSWORD 'sesame'";

fn start_tls_postgres(certificate_directory: &std::path::Path) -> Postgres {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
    let mut postgres = Postgres::initialize(port);
    for (name, server_name) in [("cert", "server.crt"), ("key", "server.key"), ("ca", "ca.crt")] {
        postgres.write_data_file(server_name, fs::read(certificate_directory.join(name)).unwrap());
    }
    postgres.write_data_file("pg_hba.conf", ACCESS_RULES);
    postgres.write_data_file(
        "postgresql.auto.conf",
        "listen_addresses = '127.0.0.1'\nssl = on\nssl_ca_file = 'ca.crt'",
    );
    postgres.start_server();
    postgres.connect().execute(&format!("{USERS_SCHEMA}; {ROLES}"));
    postgres
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tls_and_passwords_follow_the_url_and_no_output_has_the_password() {
    let (trusted_directory, other_directory) = (create_temp_dir(), create_temp_dir());
    CertificateAuthority::new("trusted").write_pem_files(trusted_directory.path());
    CertificateAuthority::new("other").write_pem_files(other_directory.path());
    let postgres = start_tls_postgres(trusted_directory.path());
    let (trusted, other) = (trusted_directory.path().display(), other_directory.path().display());
    let scram = "scram:sesame%2F%C3%A9";
    // The credentials, the URL's parameters, and a part of the error if one is expected.
    let cases = [
        (scram, String::new(), None),
        (scram, format!("sslmode=verify-full&sslrootcert={trusted}/ca"), None),
        (scram, format!("sslmode=verify-ca&sslrootcert={trusted}/ca"), None),
        ("legacy:sesame", "sslmode=disable".into(), None),
        ("cleartext:sesame", "sslmode=require".into(), None),
        ("certified", format!("sslcert={trusted}/cert&sslkey={trusted}/key"), None),
        (scram, format!("sslmode=verify-full&sslrootcert={other}/ca"), Some("TLS handshake")),
        (scram, format!("sslmode=require&sslrootcert={other}/ca"), Some("TLS handshake")),
        (scram, "sslmode=disable".into(), Some("allow it in pg_hba.conf")),
        (scram, "dbname=missing".into(), Some("correct the database")),
        ("scram:sesame", String::new(), Some("correct the user and the password")),
        ("scram", String::new(), Some("requires a password")),
        ("cleartext:sesame", "sslmode=disable".into(), Some("in clear text without TLS")),
    ];
    let mut settings = "http-port = 'auto'\nloglevel = 'debug'\n".to_owned();
    for (index, (credentials, parameters, _)) in cases.iter().enumerate() {
        let url = format!("postgres://{credentials}@127.0.0.1:{}/postgres?{parameters}", postgres.port);
        settings += &format_source(&format!("key{index}"), &url, "users", "id");
    }
    let server = Server::start_with_config(&settings);
    let mut client = server.connect();
    let mut outputs = Vec::new();
    for (index, (_, _, expected_error)) in cases.into_iter().enumerate() {
        let key = format!("key{index}");
        match expected_error {
            Some(expected) => outputs.push(wait_for_source_error(&mut client, &key, expected)),
            None => wait_for_answer(&mut client, &key, MISSING_ID, 0),
        }
    }

    let metrics = fetch_metrics(&server);
    assert_contains(&metrics, "sepal_source_items{key=\"key0\"} 100");
    assert_contains(&metrics, "sepal_source_ready{key=\"key6\"} 0");
    assert_contains(&metrics, "sepal_source_state{key=\"key6\",state=\"failed\"} 1");
    outputs.extend(client.call("CONFIG GET *").to_array().iter().map(|field| field.to_text()));
    outputs.extend([
        metrics,
        fetch_until_contains(&server, "/", "", "</html>"),
        client.call("INFO ALL").to_text(),
    ]);
    outputs.push(server.read_log());
    for output in outputs {
        assert!(!output.contains("sesame"), "{output}");
    }
}
