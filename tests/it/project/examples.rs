//! The commands that the documentation tells users to run: the README's session, the recipes, the cache-guard
//! example, the Compose file's settings and `cargo install`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::assertions::assert_contains;
use crate::support::files::{create_temp_dir, get_test_path, list_files};
use crate::support::process::{capture_output, create_command_with_sepal_on_path};
use crate::support::server::Server;

const README: &str = include_str!("../../../README.md");
const RECIPES: &str = include_str!("../../../docs/recipes.md");
/// Directs the recipes to the test's server, and makes `redis-cli` format replies as on a terminal.
const PRELUDE: &str = r#"
set -eo pipefail
sepal() { if [[ $1 == build ]]; then command sepal "$@"; else command sepal "$1" --url "$URL" "${@:2}"; fi; }
redis-cli() { command redis-cli -u "$URL" --no-raw "$@"; }
"#;
const CRONTAB_TIME_FIELDS: usize = 5;

/// Returns the commands in the code blocks of `recipe`, each with its documented output.
fn parse_steps(recipe: &str) -> Vec<(&str, String)> {
    let mut steps = Vec::new();
    for block in recipe.split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        for line in text.lines() {
            match (language, line.strip_prefix("$ ")) {
                ("console", Some(command)) => steps.push((command, String::new())),
                ("console", None) => steps.last_mut().unwrap().1.extend([line, "\n"]),
                ("crontab", _) => {
                    steps.push((line.splitn(CRONTAB_TIME_FIELDS + 1, ' ').last().unwrap(), String::new()));
                }
                _ => panic!("a {language:?} block would go untested"),
            }
        }
    }
    steps
}

#[test]
#[ignore = "needs bash and redis-cli"]
fn the_readme_and_recipes_print_their_documented_output() {
    let session = README[README.find("```console").unwrap()..].split("\n## ").take(1);
    let recipes: Vec<_> = session.chain(RECIPES.split("\n## ").skip(1)).map(parse_steps).collect();
    assert!(recipes.len() >= 5 && recipes.iter().all(|steps| !steps.is_empty()));
    for steps in recipes {
        let server = Server::start_empty(&[]);
        let dir = create_temp_dir();
        for (command, expected_output) in steps {
            let output = create_command_with_sepal_on_path("bash")
                .args(["-c", &format!("{PRELUDE}{command}")])
                .env("URL", format!("redis://127.0.0.1:{}", server.port))
                .current_dir(dir.path())
                .output()
                .unwrap();
            assert!(output.status.success(), "{command}\n{}", String::from_utf8_lossy(&output.stderr));
            assert_eq!(String::from_utf8_lossy(&output.stdout), expected_output, "{command}");
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL's programs, examples/cache-guard/requirements.txt and bindings/python"]
fn the_cache_guard_reduces_postgresql_queries_and_rejects_no_existing_row() {
    let test = get_test_path("../examples/cache-guard/test_guard.py");
    print!("{}", capture_output(create_command_with_sepal_on_path("python3").arg(test)));
}

#[test]
fn prometheus_scrapes_as_a_user_that_cannot_write() {
    let get_scrape_setting = |name: &str| {
        let mut lines = include_str!("../../../docker/prometheus.yml").lines();
        lines.find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(": ")).unwrap()
    };
    let password_file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&password_file, "secret\n").unwrap();
    let settings = include_str!("../../../docker/sepal.toml")
        .replace(get_scrape_setting("password_file"), password_file.path().to_str().unwrap());
    let server = Server::start_with_config(&format!("requirepass = 'admin'\n{settings}"));
    let mut client = server.connect();
    client.assert_ok(&format!("AUTH {} secret", get_scrape_setting("username")));
    client.assert_reply("BF.EXISTS f a", ":0\r\n");
    client.assert_error("BF.ADD f a", "NOPERM");

    let (_, prometheus_service) =
        include_str!("../../../docker/compose.yaml").split_once("\n  prometheus:").unwrap();
    assert_contains(prometheus_service, "secrets: [prometheus-password]\n");
}

/// Returns the manifests that `cargo install --git` finds. It skips hidden directories and build output.
fn find_manifests(path: PathBuf) -> Vec<PathBuf> {
    let name = path.file_name().unwrap().to_string_lossy().into_owned();
    if path.is_dir() && !name.starts_with('.') && !["target", "node_modules"].contains(&name.as_str()) {
        return list_files(&path).into_iter().flat_map(find_manifests).collect();
    }
    if name == "Cargo.toml" { vec![path] } else { Vec::new() }
}

/// With a second such package, `cargo install --git URL` would require a package name.
#[test]
fn only_one_package_in_the_repository_has_binaries() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut manifests: Vec<_> = list_files(root).into_iter().flat_map(find_manifests).collect();
    manifests.retain(|manifest| {
        fs::read_to_string(manifest).unwrap().contains("[[bin]]")
            || ["src/main.rs", "src/bin"].iter().any(|source| manifest.with_file_name(source).exists())
    });
    assert_eq!(manifests, [root.join("Cargo.toml")]);
}
