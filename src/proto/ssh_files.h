/* What the keeper and the agent agree on so that a guest's ssh works with --ssh-agent. Names in GUEST_FILES_PATH. */
#pragma once

#include "proto/channel.h"

#define GUEST_FILE_SSH_SOCKET "ssh-agent.sock"
/* The settings for the servers, for a config of the guest's to include. */
#define GUEST_FILE_SSH_SERVERS "ssh_servers"
/* A whole config, for `ssh -F`: the guest's own, and then those settings. */
#define GUEST_FILE_SSH_CONFIG "ssh_config"
/* As GUEST_FILE_SHARED_PATHS, which a sandbox without a CA lacks. */
#define GUEST_FILE_SSH_SHARED_PATHS "ssh-shared-paths"

/* Copies of the agent. Each of the first runs the guest's program of its name with GUEST_FILE_SSH_CONFIG. */
#define GUEST_SSH_WRAPPERS "scp sftp ssh"
/* A ProxyCommand, for a gateway that is an explicit proxy. */
#define GUEST_FILE_SSH_PROXY "ssh-proxy"
