#include "workspace/paths/table.h"

#include "workspace/sync/transfer.h"

#define MOSTLY(format) ((format) | FORMAT_MOSTLY_SETTINGS)

/* clang-format off */
const struct path_row path_table[] = {
    { KIND_CREDENTIAL, FORMAT_JSON, "Variables as JSON",
      ".env.json .env.*.json *.env.json .env-cmdrc .env-cmdrc.json secrets.json .secrets.json *.tfvars.json "
      "*.pkrvars.json local.settings.json .runtimeconfig.json *.postman_environment.json" },
    { KIND_CREDENTIAL, FORMAT_YAML, "Variables as YAML",
      ".env.yaml .env.yml .env.*.yaml .env.*.yml *.env.yaml *.env.yml secrets.yaml secrets.yml .secrets.yaml "
      ".secrets.yml" },
    { KIND_CREDENTIAL, FORMAT_SETTINGS, "Variables as settings",
      "*.tfvars *.pkrvars.hcl .env.toml secrets.toml .secrets.toml secrets.properties keystore.properties "
      "key.properties" },
    { KIND_CREDENTIAL, FORMAT_ENV, "Env files",
      ".env .env.* .env-* .env_* *.env *.env.local *.env.dev *.env.development *.env.test *.env.staging *.env.prod "
      "*.env.production *.env.secret *.env.secrets env.local env.dev env.development env.staging env.prod "
      "env.production .envrc .envrc.* .envrc-* .flaskenv .dev.vars .dev.vars.* .Renviron .secret .secrets "
      ".secret.local .envs/.local/ .envs/.production/ .kamal/secrets*" },

    { KIND_CREDENTIAL, MOSTLY(FORMAT_GIT_CONFIG), "Git's config",
      ".git/config .git/config.worktree .gitconfig .gitconfig.* .gitconfig-* .config/git/config" },
    { KIND_CREDENTIAL, FORMAT_URLS, "Git's logins", ".git-credentials .git/credentials .config/git/credentials" },
    { KIND_CREDENTIAL, FORMAT_NETRC, "Logins by host", ".netrc _netrc .authinfo" },

    { KIND_CREDENTIAL, MOSTLY(FORMAT_SETTINGS), "Package managers' and tools' settings",
      ".npmrc npmrc .yarnrc bunfig.toml .bunfig.toml .pypirc pip.conf pip.ini uv.toml .cargo/config "
      ".cargo/config.toml gradle.properties local.properties .terraformrc terraform.rc .sentryclirc "
      "sentry.properties .hg/hgrc .hgrc .aws/config mise.toml .mise.toml mise.*.toml .mise.*.toml "
      ".codex/config.toml" },
    { KIND_CREDENTIAL, MOSTLY(FORMAT_YAML), "Package managers' and agents' settings in YAML",
      ".yarnrc.yml .condarc .mambarc .gemrc .bundle/config .aider.conf.yml .continue/config.yaml" },
    { KIND_CREDENTIAL, MOSTLY(FORMAT_XML), "Package managers' and editors' settings in XML",
      ".m2/settings.xml .mvn/settings.xml NuGet.Config .idea/workspace.xml .idea/dataSources*.xml" },
    { KIND_CREDENTIAL, MOSTLY(FORMAT_JSON), "Agents' and editors' settings",
      ".mcp.json mcp.json mcp_config.json mcp-config.json mcp_settings.json cline_mcp_settings.json "
      "claude_desktop_config.json .claude.json .claude/settings*.json .gemini/settings.json .qwen/settings.json "
      ".continue/config.json opencode.json opencode.jsonc crush.json .crush.json .vscode/settings.json "
      ".vscode/launch.json .zed/settings.json" },

    { KIND_CREDENTIAL, FORMAT_SETTINGS, "Logins as settings",
      "credentials credentials.toml credentials.ini .credentials auth.toml .s3cfg .boto .my.cnf .pg_service.conf "
      "rclone.conf .databrickscfg .snowflake/connections.toml .wrangler/config/default.toml" },
    { KIND_CREDENTIAL, FORMAT_JSON, "Logins as JSON",
      "credentials.json .credentials.json credentials.tfrc.json application_default_credentials.json "
      "client_secret*.json service-account*.json service_account*.json serviceAccount*.json "
      "*-service-account.json *firebase-adminsdk*.json gha-creds-*.json oauth_creds.json .dockercfg "
      ".dockerconfigjson .docker/config.json containers/auth.json .composer/auth.json .config/composer/auth.json "
      ".codex/auth.json opencode/auth.json github-copilot/hosts.json github-copilot/apps.json .aws/sso/cache/ "
      ".aws/cli/cache/ .azure/accessTokens.json .azure/msal_token_cache.json .azure/service_principal_entries.json "
      ".vscode/sftp.json" },
    { KIND_CREDENTIAL, FORMAT_YAML, "Logins as YAML",
      "credentials.yaml credentials.yml .gem/credentials kubeconfig kubeconfig.yaml kubeconfig.yml *.kubeconfig "
      ".kube/config talosconfig .config/gh/hosts.yml .config/hub .config/glab-cli/config.yml "
      ".config/doctl/config.yaml .fly/config.yml .dbt/profiles.yml" },
    { KIND_CREDENTIAL, FORMAT_UNKNOWN, "Other logins",
      ".pgpass .mylogin.cnf .htpasswd .vault-token .vault_pass .vault_pass.txt .vault-pass .vault_password "
      ".gitcookies .huggingface/token .cache/huggingface/token .cache/huggingface/stored_tokens gcloud/*.db "
      "gcloud/legacy_credentials/ .gnupg/ .password-store/ .secrets/ *.keytab krb5cc_* *.kdbx" },
    { KIND_CREDENTIAL, FORMAT_UNKNOWN, "Histories",
      ".bash_history .zsh_history .zhistory .sh_history .ash_history .histfile fish_history .python_history "
      ".node_repl_history .irb_history .psql_history .mysql_history .sqlite_history .rediscli_history .dbshell "
      ".viminfo ConsoleHost_history.txt" },

    { KIND_KEY, FORMAT_PEM, "Keys as text",
      "*.pem *.key *.p8 id_rsa id_dsa id_ecdsa id_ecdsa_sk id_ed25519 id_ed25519_sk ssh_host_*_key" },
    { KIND_KEY, FORMAT_UNKNOWN, "Stores of keys", "*.p12 *.pfx *.jks *.keystore *.ppk *.agekey" },

    { KIND_STATE, FORMAT_UNKNOWN, "Terraform and OpenTofu", "*.tfstate *.tfplan tfplan" },
    { KIND_STATE, FORMAT_UNKNOWN, "Pulumi", ".pulumi/stacks/ .pulumi/backups/ .pulumi/history/" },

    { KIND_HIDDEN, FORMAT_UNKNOWN, "Logins in the home folder",
      "~/.ssh/ ~/.gnupg/ ~/.aws/ ~/.azure/ ~/.kube/ ~/.docker/ ~/.netrc ~/.git-credentials ~/.npmrc ~/.pypirc "
      "~/.config/gh/ ~/.config/gcloud/ ~/.cargo/credentials ~/.cargo/credentials.toml ~/.local/share/keyrings/" },
    { KIND_DRAFT, FORMAT_UNKNOWN, "What `apply` is writing", WORKSPACE_DRAFT_PREFIX "*" },

    { KIND_CONTROL, FORMAT_UNKNOWN, "Editors",
      ".vscode/ *.code-workspace .theia/ .idea/ *.ipr *.iws .run/ .fleet/ .zed/ .helix/ .lapce/ *.sublime-project "
      "*.sublime-workspace .externalToolBuilders/ .exrc .vimrc .nvimrc .nvim.lua .lvimrc .lazy.lua .neoconf.json "
      ".vim/coc-settings.json .vimspector.json .ycm_extra_conf.py .dir-locals.el .dir-locals-2.el .kateproject "
      ".kateproject.local" },
    { KIND_CONTROL, FORMAT_UNKNOWN, "Agents",
      ".mcp.json .claude.json .claude/*/ .claude-plugin/ .codex/*/ .cursor/*/ .gemini/*/ .qwen/*/ .windsurf/*/ "
      ".agents/*/ .continue/ .roo/ .roomodes .kilocode/ .clinerules/hooks/ .kiro/settings/ .kiro/hooks/ "
      ".kiro/agents/ .amazonq/ .augment/ .factory/ .junie/mcp/ .trae/ .amp/ .goose/ .pi/ .opencode/ opencode.json "
      "opencode.jsonc crush.json .crush.json .aider.conf.yml .openhands/ .copilot/ .github/hooks/ .github/copilot/ "
      ".github/mcp.json conductor.json" },
    { KIND_CONTROL, FORMAT_UNKNOWN, "What a shell loads in a folder",
      ".envrc .envrc.* .envrc-* .direnv/ mise.toml .mise.toml mise.*.toml .mise.*.toml .miserc.toml .mise/ "
      "mise/config.toml mise/config.*.toml mise/conf.d/ .config/mise/ .rtx.toml .tool-versions .rvmrc .autoenv "
      ".autoenv.zsh .autoenv_leave.zsh .shadowenv.d/" },
    { KIND_CONTROL, FORMAT_UNKNOWN, "What a debugger or an interpreter loads in a folder",
      ".gdbinit .lldbinit .pdbrc .Rprofile .irbrc .pryrc .ghci .iex.exs" },
    { KIND_CONTROL, FORMAT_UNKNOWN, "Dev containers", ".devcontainer/ .devcontainer.json" },
    { KIND_CONTROL, FORMAT_UNKNOWN, "Hook managers",
      ".husky/ .huskyrc .huskyrc.* husky.config.* .githooks/ .git-hooks/ .pre-commit-config.yaml "
      ".pre-commit-config.yml prek.toml lefthook.y*ml lefthook.toml lefthook.json* lefthook-local.* .lefthook.* "
      ".lefthook-local.* .lefthook/ .lefthook-local/ .config/lefthook* .overcommit.yml .local-overcommit.yml "
      ".simple-git-hooks.* simple-git-hooks.json simple-git-hooks.*js .lintstagedrc .lintstagedrc.* "
      "lint-staged.config.* captainhook.json hk.pkl .cargo-husky/ .trunk/trunk.yaml" },
    { KIND_CONTROL, FORMAT_UNKNOWN, "Other version control",
      ".hg/hgrc .hg/hgrc-not-shared .hg/sharedpath .sl/config .jj/repo/config.toml .jj/workspace-config.toml" },
    { KIND_CONTROL, FORMAT_UNKNOWN, "hushbox", "hushbox.yaml hushbox.yml .config/hushbox/" },
    { KIND_CONTROL, FORMAT_UNKNOWN, "Shells' start-up files",
      "~/.profile ~/.bashrc ~/.bashrc.d/ ~/.bash_profile ~/.bash_login ~/.bash_logout ~/.bash_aliases "
      "~/.bash_completion ~/.zshenv ~/.zprofile ~/.zshrc ~/.zlogin ~/.zlogout ~/.oh-my-zsh/ ~/.kshrc ~/.cshrc "
      "~/.tcshrc ~/.login ~/.inputrc ~/.cargo/env ~/.config/fish/ ~/.config/zsh/ ~/.config/nushell/ "
      "~/.config/direnv/ ~/.direnvrc ~/.local/share/direnv/ ~/.local/share/bash-completion/" },
    { KIND_CONTROL, FORMAT_UNKNOWN, "Other settings in the home folder",
      "~/.gitconfig ~/.config/git/ ~/.hgrc ~/.tmux.conf ~/.config/tmux/ ~/.screenrc ~/.vim/ ~/.config/nvim/ ~/.emacs "
      "~/.emacs.d/ ~/.config/emacs/ ~/.config/Code/User/ ~/.config/Cursor/User/ ~/.config/zed/ ~/.config/opencode/ "
      "~/.config/Claude/ ~/.cargo/config.toml ~/.pam_environment ~/.xprofile ~/.xinitrc ~/.xsession ~/.xsessionrc "
      "~/.config/autostart/ ~/.config/environment.d/ ~/.config/systemd/ ~/.local/share/systemd/ "
      "~/.local/share/applications/ ~/.ssh/ ~/.local/bin/ ~/bin/" },

    { KIND_WORK_TREES, FORMAT_UNKNOWN, "Agents' work trees",
      ".claude/worktrees/ .codex/worktrees/ .cursor/worktrees/ .gemini/worktrees/ .qwen/worktrees/ "
      ".windsurf/worktrees/" },

    { KIND_PACKAGES | KIND_REBUILT, FORMAT_UNKNOWN, "Installed packages",
      "node_modules/ bower_components/ .pnpm-store/ .yarn/unplugged/ site-packages/ dist-packages/ vendor/bundle/ "
      "go/pkg/mod/ .cargo/registry/ .terraform/providers/" },
    { KIND_REBUILT, FORMAT_UNKNOWN, "Caches",
      "__pycache__/ .pytest_cache/ .mypy_cache/ .ruff_cache/ .tox/ .nox/ .next/ .nuxt/ .svelte-kit/ .turbo/ "
      ".parcel-cache/ .angular/cache/ .gradle/caches/ .dart_tool/ .zig-cache/ .stack-work/ .ccache/" },
    { KIND_REBUILT, FORMAT_UNKNOWN, "Virtual environments", ".venv*/ venv*/ env/ .env/", "pyvenv.cfg" },
    { KIND_REBUILT, FORMAT_UNKNOWN, "Cargo's output", "target/", "CACHEDIR.TAG" },
};
/* clang-format on */

const size_t path_table_count = COUNT(path_table);
