//! The README's program, changed as its comment says.

#[test]
fn the_copy_differs_only_in_its_backend() {
    let copy = include_str!("readme_on_verbs.in").replace("[Backend::Verbs]", "[Backend::Shm]");
    assert!(include_str!("../../../README.md").contains(&format!("```rust\n{copy}```")));
}

mod verbs {
    include!("readme_on_verbs.in");

    #[test]
    #[ignore = "needs a verbs device"]
    fn it_runs() {
        main().unwrap();
    }
}
