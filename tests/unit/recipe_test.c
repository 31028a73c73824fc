#include "tests/unit/testing.h"

#include "builder/check/policy.h"
#include "builder/cuda/query.h"
#include "builder/cuda/target.h"
#include "builder/recipe/recipe.h"
#include "support/file.h"
#include "support/mode.h"
#include "support/text.h"

#define STEP "base: scratch\nsteps:\n- "

static Plan *parse(const char *text, GError **error)
{
    g_autoptr(YamlNode) root = yaml_node_parse("r.yaml", text, strlen(text), error);
    g_autoptr(Plan) plan = plan_new("/context", "r.yaml");
    return root && recipe_read(root, plan, error) ? g_steal_pointer(&plan) : NULL;
}

static const Stage *stage_of(const Plan *plan)
{
    return plan->stages->pdata[0];
}

static const Operation *operation_of(const Plan *plan, guint index)
{
    assert_true(index < stage_of(plan)->operations->len);
    return stage_of(plan)->operations->pdata[index];
}

static void assert_list(GStrv list, const char *joined)
{
    g_autofree char *text = g_strjoinv("|", list);
    assert_string_equal(text, joined);
}

TEST(env_comes_before_the_steps_and_other_settings_after)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Plan) plan =
        parse("user: app\n"
              "base: scratch\n"
              "steps:\n"
              "  - {run: make, user: 7, workdir: /w, env: [A=b], secrets: netrc}\n"
              "env: {V: 3.10, PATH: \"/x:$PATH\", EMPTY: }\n"
              "entrypoint: []\n"
              "cmd: serve $PORT\n"
              "labels: {org.example.a: b=c}\n"
              "expose: [80, 53/UDP, 8786-8787]\n",
              &error);
    assert_ok(plan);
    assert_int_equal(stage_of(plan)->operations->len, 3);
    assert_list(operation_of(plan, 0)->settings.env, "V=3.10|PATH=/x:$PATH|EMPTY=");
    assert_null(operation_of(plan, 0)->settings.cmd);

    const Operation *run = operation_of(plan, 1);
    assert_list(run->argv, "/bin/sh|-c|make");
    assert_string_equal(run->user, "7");
    assert_string_equal(run->workdir, "/w");
    assert_list(run->env, "A=b");
    assert_list(run->secrets, "netrc");
    assert_int_equal(run->position.line, 4);

    const Settings *last = &operation_of(plan, 2)->settings;
    assert_string_equal(last->user, "app");
    assert_null(last->workdir);
    assert_non_null(last->entrypoint);
    assert_null(last->entrypoint[0]);
    assert_list(last->cmd, "/bin/sh|-c|serve $PORT");
    assert_list(last->labels, "org.example.a=b=c");
    assert_list(last->expose, "80/tcp|53/udp|8786/tcp|8787/tcp");
}

TEST(target_limits_and_the_rest_reach_the_plan)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Plan) plan =
        parse("base: {image: mirror.lab/ml/base, family: rapidsai/base, cuda: <13}\n"
              "target: [{driver: 535.183.01, gpus: T4}, {gpus: [sm_90, L4]}]\n"
              "compat: native\n"
              "python: 3.10\n"
              "compression: zstd:5\n"
              "check:\n"
              "  max-size: 6GB\n"
              "  ignore: [ptx-only, {rule: no-gpu-code, gpu: T4, reason: why}]\n"
              "test: [python -c \"import torch\", 'true']\n"
              "smoke: ./selftest\n"
              "tags: [lab.example/torch:1]\n"
              "mirrors: {docker.io: [a.example, b.example], pip: c}\n",
              &error);
    assert_ok(plan);
    assert_int_equal(stage_of(plan)->operations->len, 0);
    assert_string_equal(stage_of(plan)->base.query->family, "rapidsai/base");
    assert_string_equal(stage_of(plan)->base.query->cuda.text, "<13");
    assert_int_equal(plan->written_target->nodes->len, 2);
    assert_string_equal(version_format(target_oldest_driver(plan->written_target)).text,
                        "535.183.01");
    assert_int_equal(((Node *)plan->written_target->nodes->pdata[1])->gpus->len, 2);
    assert_int_equal(plan->written_target->compat, COMPAT_NATIVE);
    assert_string_equal(plan->python, "3.10");
    assert_string_equal(plan->compression, "zstd:5");
    assert_int_equal(plan->check->max_size, 6000000000);
    assert_non_null(check_policy_find_waiver(plan->check, RULE_PTX_ONLY, NULL, 0));
    assert_non_null(check_policy_find_waiver(plan->check, RULE_NO_GPU_CODE, NULL, 75));
    assert_null(check_policy_find_waiver(plan->check, RULE_NO_GPU_CODE, NULL, 90));
    assert_list(plan->test, "python -c \"import torch\"|true");
    assert_list(plan->smoke, "./selftest");
    assert_list(plan->tags, "lab.example/torch:1");
    assert_list(g_hash_table_lookup(plan->mirrors, "docker.io"), "a.example|b.example");
}

TEST(each_form_of_base_has_its_kind)
{
    static const struct {
        const char *recipe;
        BaseKind kind;
    } cases[] = {
        { "base: scratch", BASE_SCRATCH },
        { "base: bootstrap:debian/bookworm", BASE_BOOTSTRAP },
        { "base: oci:layout:tag", BASE_LOCAL },
        { "base: {image: 'rootfs:/tree'}", BASE_LOCAL },
        { "base: rocker/cuda:4.3*", BASE_REGISTRY },
        { "base: docker://rocker/cuda", BASE_REGISTRY },
        { "base: ocr:5000/base", BASE_REGISTRY },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Plan) plan = parse(cases[i].recipe, &error);
        assert_ok(plan);
        const Base *base = &stage_of(plan)->base;
        assert_int_equal(base->kind, cases[i].kind);
        if (base->kind == BASE_BOOTSTRAP)
            assert_string_equal(base->suite, "bookworm");
        if (base->kind == BASE_LOCAL)
            assert_string_equal(base->address->path,
                                base->address->tag ? "/context/layout" : "/tree");
    }
}

TEST(packages_come_as_a_list_a_text_or_a_map)
{
    static const struct {
        const char *recipe, *packages, *channels, *args, *file;
    } cases[] = {
        { STEP "apt: [git, curl]", "git|curl", "", "" },
        { STEP "apt: git  curl", "git|curl", "", "" },
        { STEP "r: {packages: torch==0.13.0 luz}", "torch==0.13.0|luz", "", "" },
        { STEP "pip: torch>=2 'a ; python_version<\"4\"'", "torch>=2|a ; python_version<\"4\"", "",
          "" },
        { STEP "pip: python3 -m pip install -U pip", "-U|pip", "", "" },
        { STEP "pip: install six", "six", "", "" },
        { STEP "pip: installer pip", "installer|pip", "", "" },
        { STEP "apt: sudo apt-get install -y git", "-y|git", "", "" },
        { STEP "conda: install numpy", "numpy", "", "" },
        { STEP "pip: [a >= 1, ruamel.yaml]", "a >= 1|ruamel.yaml", "", "" },
        { STEP "pip: {file: r.txt, args: --pre --no-deps}", "", "", "--pre|--no-deps", "r.txt" },
        { STEP "conda: -c pytorch torchvision", "torchvision", "pytorch", "" },
        { STEP "conda: {packages: [a], channels: [b, c], file: e.yml}", "a", "b|c", "", "e.yml" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Plan) plan = parse(cases[i].recipe, &error);
        assert_ok(plan);
        const InstallRequest *request = &operation_of(plan, 0)->install;
        assert_true(g_str_has_prefix(cases[i].recipe + strlen(STEP), request->installer->name));
        assert_list(request->packages, cases[i].packages);
        assert_list(request->channels, cases[i].channels);
        assert_list(request->args, cases[i].args);
        assert_string_equal(request->file ?: "", cases[i].file ?: "");
    }
}

TEST(copy_reads_its_mode_in_octal)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Plan) plan =
        parse(STEP "copy: {from: [a, '*.py'], to: /app/, chown: app, chmod: 750}\n"
                   "- copy: {from: a, to: b}",
              &error);
    assert_ok(plan);
    const GPtrArray *sources = operation_of(plan, 0)->copy.sources;
    assert_int_equal(sources->len, 2);
    assert_string_equal(((CopySource *)sources->pdata[1])->name, "*.py");
    assert_string_equal(operation_of(plan, 0)->copy.chown, "app");
    assert_int_equal(mode_apply(operation_of(plan, 0)->copy.chmod, 0, false), 0750);
    assert_null(operation_of(plan, 1)->copy.chmod);
}

TEST(titles_are_one_line_without_credentials)
{
    static const char *const cases[][2] = {
        { STEP "run: |\n    one\n    two\n", "run one ..." },
        { STEP "run: |\n    one\n", "run one" },
        { STEP "run: [make, '', all]", "run make  all" },
        { STEP "pip: [git+https://me:token@host/a]", "pip git+https://host/..." },
        { STEP "pip: ['a @ https://host/a.whl?token=x', b]", "pip a @ https://host/a.whl b" },
        { STEP "conda: {file: e.yml}", "conda e.yml" },
        { STEP "copy: {from: src, to: /app}", "copy src to /app" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Plan) plan = parse(cases[i][0], &error);
        assert_ok(plan);
        assert_string_equal(operation_of(plan, 0)->title, cases[i][1]);
    }
}

TEST(mistakes_get_a_place_and_a_remedy)
{
    static const char *const cases[][3] = {
        { "# nothing\n", "r.yaml:1:1: the recipe is empty", "base:" },
        { "base:scratch", "r.yaml:1:1: a recipe is a map", "base: " },
        { "steps: []", "r.yaml:1:1: 'base' is missing", "base: pytorch/pytorch" },
        { "base: a\nsetps: []", "r.yaml:2:1: unknown key 'setps'", "did you mean 'steps'?" },
        { "Base: a", "r.yaml:1:1: unknown key 'Base'", "did you mean 'base'?" },
        { "base: a\nvolumes: []", "unknown key 'volumes'", "the keys here are base, steps" },
        { "base: [a]", "r.yaml:1:7: 'base' takes text, but has a list", NULL },
        { "base: ''", "r.yaml:1:7: this text is empty", NULL },
        { "base: Rocker/CUDA", "r.yaml:1:7: ", "rocker/cuda" },
        { "base: boostrap:debian/sid", "unknown kind of base", "'bootstrap:debian/sid'" },
        { "base: bootstrap:debain/sid", "cannot bootstrap 'debain'", "did you mean 'debian'?" },
        { "base: bootstrap:bookworm", "not a distribution and its suite", "debian/bookworm" },
        { "base: {image: a, cuda: new}", "r.yaml:1:24: ", NULL },
        { "base: {image: a, family: rocker/cdua}", "r.yaml:1:26: ", "rocker/cuda" },
        { "base: {image: scratch, cuda: 12}", "r.yaml:1:24: 'cuda' chooses among", "'check'" },
        { "base: a\ntarget: 535", "r.yaml:2:9: a target is a driver", "{driver: 535" },
        { "base: a\ntarget: {gpu: T4}", "r.yaml:2:10: unknown key 'gpu'", "'gpus'" },
        { "base: a\ntarget: {driver:535}", "r.yaml:2:10: unknown key", NULL },
        { "base: a\ntarget: {gpus: [T4, A1000X]}", "r.yaml:2:21: ", "A100" },
        { "base: a\ntarget: {driver: new}", "r.yaml:2:18: ", NULL },
        { "base: a\ncompat: nativ", "r.yaml:2:9: ", NULL },
        { "base: a\ncheck: {max-size: big}", "r.yaml:2:19: 'big' is not a size", "6GB" },
        { "base: a\ncheck: {max_size: 1GB}", "unknown key 'max_size'", "'max-size'" },
        { "base: a\ncheck: {ignore: [ptx-onyl]}", "r.yaml:2:18: ", "ptx-only" },
        { "base: a\ncheck: {ignore: [{path: /x}]}", "r.yaml:2:18: 'rule' is missing", NULL },
        { "base: a\ntags: [ok, 'a b']", "r.yaml:2:12: ", NULL },
        { "base: a\npython: python3", "not a version of Python", "3.12" },
        { "base: a\ncompression: xz", "r.yaml:2:14: ", NULL },
        { "base: a\nmirrors: {carn: x}", "r.yaml:2:11: unknown key 'carn'", "'cran'" },
        { "base: a\nexpose: ['80:80']", "r.yaml:2:10: '80:80' is not a port", "8888" },
        { "base: a\nexpose: /tcp", "is not a port", NULL },
        { "base: a\nenv: [HOME]", "r.yaml:2:7: expected a name", "NAME=value" },
        { "base: a\nenv: {A: [b]}", "'A' takes text, but has a list", NULL },
        { "base: a\ntest: [python -c \"import a, b\"]", "r.yaml:2:8: a comma ends", "own" },
        { "base: a\nsteps: {run: x}", "'steps' takes a list, but has a map", "'- '" },
        { STEP "make", "r.yaml:3:3: a step starts with one of", "- run: make" },
        { STEP "pipp: [a]", "r.yaml:3:3: unknown key 'pipp'", "did you mean 'pip'?" },
        { STEP "pip: [a]\n  run: b", "r.yaml:4:3: this step has both 'pip' and 'run'", "'- '" },
        { STEP "user: app", "this step has none of", "beside" },
        { STEP "apt:", "r.yaml:3:3: 'apt' is empty", NULL },
        { STEP "apt: []", "'apt' names nothing to install", NULL },
        { STEP "apt: {file: a}", "unknown key 'file'", "packages" },
        { STEP "apt: a 'b", "r.yaml:3:8: cannot split", "quotes" },
        { STEP "pip: [numpy>=1,<2]", "r.yaml:3:18: '<2' is a version with no package", "quote" },
        { STEP "pip: [jax[cuda12]]", "r.yaml:3:", "brackets" },
        { STEP "pip: requirements.txt", "is a file", "pip: {file: requirements.txt}" },
        { STEP "conda: --chanel a b", "r.yaml:3:10: ", "--channel" },
        { STEP "r: [a, torch>=0.13]", "r.yaml:3:10: 'torch>=0.13' is not", "torch==" },
        { STEP "r: [mlverse/torch]", "is not an R package's name", "'run' step" },
        { STEP "run: []", "'run' names no program", NULL },
        { STEP "run: [make all, make test]", "'make all' has spaces", "'run: |'" },
        { STEP "run: {echo: a}", "'run' takes text, but has a map", "quotes" },
        { STEP "copy: a b", "'copy' takes a map", "{from: src" },
        { STEP "copy: {from: a}", "r.yaml:3:9: 'to' is missing", NULL },
        { STEP "copy: {from: a, to: b, chmod: 788}", "'788' is not a file mode", "octal" },
        { STEP "run: a\n  secrets: [../b]", "r.yaml:4:13: a secret's ID", "--secret" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Plan) plan = parse(cases[i][0], &error);
        if (plan)
            fail_msg("accepted: %s", cases[i][0]);
        assert_true(error_get_line(error) > 0);
        assert_error(error, ERROR_USAGE, cases[i][1], cases[i][2]);
    }
}

TEST(the_recipe_is_found_in_the_context)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(TempDir) folder = temp_dir_new(g_get_tmp_dir(), &error);
    auto_fd int dir = file_open(AT_FDCWD, folder, O_RDONLY, &error);
    assert_null(plan_load(folder, NULL, &error));
    assert_error(error, ERROR_USAGE, "there is no cukiln.yaml or Dockerfile in", "-f FILE");
    assert_null(plan_load(folder, "missing.yaml", &error));
    assert_error(error, ERROR_USAGE, "'missing.yaml': no such file", NULL);

    assert_ok(file_write(dir, "Dockerfile", "", 0, 0644, &error));
    assert_null(plan_load(folder, NULL, &error));
    assert_error(error, ERROR_USAGE, "Dockerfile' has no FROM line", NULL);

    assert_ok(file_write(dir, "cukiln.yml", "base: scratch", 13, 0644, &error));
    g_autoptr(Plan) plan = plan_load(folder, NULL, &error);
    assert_ok(plan);
    assert_true(g_str_has_suffix(plan->file, "/cukiln.yml"));
    assert_null(plan_load(plan->file, NULL, &error));
    assert_error(error, ERROR_USAGE, "is a file, not a folder", "-f ");
}
