//! What is hidden, and what is left alone.

use feedscope_profile::secrets::{HIDDEN, hide, hide_in_command};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// In each, `§` stands for the secret.
const TEXTS: &str = r#"python train.py --hf_token § --epochs 3
train --api-key=§ --wandbApiKey '§' --password "§" --db.pass § --token_2 §
env HF_TOKEN=§ PGPASSWORD=§ AWS_SECRET_ACCESS_KEY=§ python train.py
export WANDB_API_KEY="§"; (TOKEN=§ run) && aws configure set aws_secret_access_key §
train.py logger.wandb.api_key=§ +hub.token=§ ++secrets.s3=§ lr=0.1
{"lr": 0.1, "apiKey": "§", "hub": {"token":"§"}, "user": "me"}
--config "{\"client_secret\": \"§\", \"seed\": 1}"
{lr: 0.1, access_token: §, seed: 1}
curl -H 'Authorization: §' -H "X-Api-Key: §" -H 'Cookie: §' -u me:§ host
headers = {"Authorization": "§"}; value = "Bearer §"
git clone https://§@example.org/data.git s3://§@bucket/shards
pipe:curl -s 'https://example.org/a.tar?X-Amz-Credential=§&X-Amz-Expires=60&X-Amz-Signature=§'
https://example.org/a?sv=2024&sig=§&sp=r https://example.org/?next=a%3Ftoken%3D§
AccountName=me;AccountKey=§;Suffix=x
login(token="§"); connect(user='me', password=b'§', port=5432)
os.environ["HF_TOKEN"] = '§'; os.environ.setdefault("OPENAI_API_KEY", "§")
API_TOKEN: Optional[str] = "§"; token= "§"
if password == """§""": run(["train", "--token", "§"])
bash -c 'python -c '"'"'f(token="§")'"'"' --key '"'"'§'"'"''
cannot run "HF_TOKEN=§": there is no such command"#;

const HARMLESS: &str = r#"train.py --tokenizer bert --max_tokens 512 --tokenizer_name=gpt2 --tokens 4096 --author me
--pad_token <pad> --eos-token-id 2 --label_key label --num_key_value_heads 8 --max_token_length 77
--key_file id.pem --token-path ~/.token --password-stdin --use_auth_token True --hf_token --epochs 3
--keypoints 17 --monkey patch --passes 2 --forward_pass fast --bypass cache --design grid --key 3
TOKENIZERS_PARALLELISM=false python -u hf_imagenet_2012_loader.py sk-learn docker run -u 1000:1000
https://example.org:8080/a@2x.png?download=true hf://datasets/me/set@main
for key, value in sorted(items, key=lambda item: item[0]): total[key] += value
token = os.environ["HF_TOKEN"]; best = max(rows, key=len); password = getpass()
def load(token: str, api_key: str = None): return {key: value for key in ["key", "value"]}
Token::parse(std::map<Key, int>) (token.py:12)"#;

#[test]
fn a_secret_is_hidden_in_any_syntax_and_nothing_else_is() {
    for text in TEXTS.lines() {
        for secret in ["Zq7x9", "swordfish", "a+b%2F9=", "ünï-c0de"] {
            assert_eq!(hide(&text.replace('§', secret)), text.replace('§', HIDDEN));
        }
    }
}

#[test]
fn ordinary_arguments_and_code_are_left_alone() {
    for text in HARMLESS.lines() {
        assert_eq!(hide(text), text);
    }
    for text in HARMLESS.lines().take(6) {
        let mut words: Vec<_> = text.split(' ').map(str::to_owned).collect();
        hide_in_command(&mut words);
        assert_eq!(words.join(" "), text);
    }
}

#[test]
fn a_value_is_hidden_to_its_end() {
    for (text, shown) in [
        (r#"--password "a \" b" next"#, r#"--password "***" next"#),
        (r"--password a\ b next", "--password *** next"),
        ("'Authorization: Basic a b' next", "'Authorization: ***' next"),
        (r#""credentials": {"a": ["b"], "c": "d"}, "next": 1"#, r#""credentials": ***, "next": 1"#),
        ("api_keys=[a, b] next", "api_keys=*** next"),
        ("s3://id:se/cr+et@bucket/a ftp://me:p@ss@host/b", "s3://***@bucket/a ftp://***@host/b"),
        ("--token 'never closed", "--token '***"),
        ("wandb login 0123456789abcdef0123456789abcdef01234567; train", "wandb login ***; train"),
    ] {
        assert_eq!(hide(text), shown);
    }
    assert_eq!(hide(&format!("fetch('hf_{}')", "aB".repeat(17))), "fetch('***')");
}

#[test]
fn a_word_of_a_command_line_is_one_value() {
    for (command, shown) in [
        ("train|--password|a b'c|--lr|1", "train|--password|***|--lr|1"),
        ("env|MY_SECRET=a b;c|train|--key=-a&b||x", "env|MY_SECRET=***|train|--key=***||x"),
        ("train|--token|-Zq7|WANDB.API_KEY|Zq7|key|value", "train|--token|***|WANDB.API_KEY|***|key|value"),
        ("bash|-lc|HF_TOKEN=Zq7 python train.py", "bash|-lc|HF_TOKEN=*** python train.py"),
        (
            "curl|-H|Authorization: Bearer Zq7|--user|me:Zq7|host",
            "curl|-H|Authorization: ***|--user|me:***|host",
        ),
        ("train|--token", "train|--token"),
    ] {
        let mut words: Vec<_> = command.split('|').map(str::to_owned).collect();
        hide_in_command(&mut words);
        assert_eq!(words.join("|"), shown);
    }
}

fn any_word() -> impl Strategy<Value = String> {
    let parts = [
        "token", "--key", "password", "-u", "login", "s3://", "@", "=", ":", " ", ",", "\"", "'", "\\", "[",
        "]", "(", "$", "é", "b", "\n",
    ];
    prop::collection::vec(prop::sample::select(parts.to_vec()), 0..12).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(5000) })]

    #[test]
    fn any_command_keeps_its_number_of_words(mut words in prop::collection::vec(any_word(), 0..5)) {
        let count = words.len();
        words.iter().for_each(|word| _ = hide(word));
        hide_in_command(&mut words);
        prop_assert_eq!(words.len(), count);
    }
}
