/*
 * The protocol between the keeper and the agent, over any byte stream.
 *
 * Its frames are those of proto/frame.h, and their bodies are in proto/agent_frames.h. A stream carries bytes one way,
 * from a source descriptor on one side to a sink descriptor on the other. Its source may have CHANNEL_WINDOW_BYTES in
 * flight, so a stalled stream holds up nothing else and a hostile peer cannot fill memory. The keeper chooses all ids,
 * but for those of tunnelled connections.
 */
#pragma once

#include "base/poller.h"
#include "proto/frame.h"

#define CHANNEL_VERSION 1
#define CHANNEL_WINDOW_BYTES (512 * KIB)
#define CHANNEL_CHUNK_BYTES (64 * KIB)
/* The largest frame that the agent takes. The keeper takes no more than a chunk. */
#define CHANNEL_AGENT_MAX_BYTES (16 * MIB)
/* The most bytes of frames that may wait for the peer to read them. Past this, the peer is taken to be broken. */
#define CHANNEL_BACKLOG_MAX_BYTES (64 * MIB)

enum frame_type {
    /* Streams, in both directions; the id is the stream's. */
    FRAME_DATA = 1,
    FRAME_END,    /* the source has no more */
    FRAME_CREDIT, /* 32 bits: bytes that the sink has passed on */
    FRAME_CANCEL, /* the sink takes no more */
    FRAME_RESET,  /* when the stream ends, its sink is to reset its socket */

    FRAME_DATAGRAM = 8, /* in both directions: a tunnel_packet; to the guest, also one that mutes */

    /* To the agent. The id is a command's, whose streams are id, id + 1 and id + 2. */
    FRAME_FILE = 16,   /* frame_file */
    FRAME_ENVIRONMENT, /* the variables of the command that follows */
    FRAME_EXEC,        /* frame_exec */
    FRAME_SIGNAL,      /* its number. SIGKILL also goes to the command's descendants */
    FRAME_PROMISE,     /* the name of a file that will follow. Opening the file meanwhile waits */
    FRAME_RESIZE,      /* window_size */
    FRAME_TERMINATE,   /* asks the command and its descendants to end; kills them once the command has */
    FRAME_SHUT_DOWN,   /* asks every process to end */
    FRAME_CONNECT,     /* frame_connect: a connection, with the streams id and id + 1 */
    FRAME_LISTEN,      /* a host_port for each, to an agent that tunnels the network */
    FRAME_PING,        /* the time of day, in 64 bits of milliseconds */
    FRAME_HALT,        /* kills every process; otherwise as FRAME_SHUT_DOWN */
    FRAME_BOOT,        /* a VM's layout (backend/vm/), before any other frame */
    FRAME_SSH_ACCEPT,  /* the next connection to SSH_AUTH_SOCK is to have the streams id and id + 1 */

    /* To the keeper. */
    FRAME_HELLO = 32, /* CHANNEL_VERSION */
    FRAME_FAILED,     /* frame_failed: the command did not start */
    FRAME_STARTED,    /* only for EXEC_CONFIRM */
    FRAME_STOPPED,
    FRAME_EXITED, /* frame_exited */
    FRAME_EMPTY,  /* after FRAME_SHUT_DOWN: no process is left, and no write is still in a cache */
    FRAME_OPEN,   /* a connection's tunnel_packet. The stream of its id is what the guest sends, and id + 1 the rest */
    FRAME_PONG,
    FRAME_MEMORY_KILLS, /* in 64 bits, where the keeper cannot count them; before a FRAME_EXITED */
    FRAME_SSH_CALLED,   /* the connection of a FRAME_SSH_ACCEPT has come. The stream id + 1 is what the guest sends */
};

/* The ids of tunnelled connections are even, and start at this number. */
#define CHANNEL_FIRST_TUNNEL_ID 0x80000000U
#define CHANNEL_MAX_TUNNELLED 1024

#define FILE_PUBLIC UINT32_MAX

/* Where a guest finds the files of FRAME_FILE, read-only, and the descriptor through which the agent writes them. */
#define GUEST_FILES_PATH "/run/hushbox"
#define AGENT_CHANNEL_FD 3
#define AGENT_FILES_FD 4
/* Names in GUEST_FILES_PATH. */
#define GUEST_FILE_BUNDLE "ca-bundle.crt"
#define GUEST_FILE_CA "ca.crt"
#define GUEST_FILE_JAVA_TRUST "cacerts"
#define GUEST_FOLDER_SECRETS "secrets"

struct stream;

struct channel {
    int fd;
    int out_fd;              /* `fd`, unless the owner sets a borrowed descriptor for writing */
    uint32_t last_passed_id; /* for a relay: channel_next() returns the frames of streams up to this id; or 0 */
    size_t max_body_bytes;
    struct buf in, out;
    struct stream *streams; /* in the order of their ids */
    size_t stream_count;
    poller_slot slot;
    bool peer_gone;
    bool has_output; /* set when data arrives, other than of a tunnelled connection */
};

/* Takes over `fd`. */
int channel_init(struct channel *channel, int fd, size_t max_body_bytes);
void channel_free(struct channel *channel);
/* Queues a frame. A failure shows in the next channel_flush(). */
void channel_send(struct channel *channel, enum frame_type type, uint32_t id, struct span body);
/* As channel_send(), for a body whose building may have failed. */
void channel_send_buf(struct channel *channel, enum frame_type type, uint32_t id, const struct buf *body);

/* These two functions take over `fd`, and close it when the stream ends. A sink's socket is shut down for writing. */
int channel_add_source(struct channel *channel, uint32_t id, int fd);
int channel_add_sink(struct channel *channel, uint32_t id, int fd);
/* Adds a source and a sink for one socket, and takes over `fd`. */
int channel_add_socket(struct channel *channel, uint32_t source_id, uint32_t sink_id, int fd);
/* Ends a source at the first read that would wait, although a process may still hold the other end. */
void channel_drain_source(struct channel *channel, uint32_t id);
/* Ends a sink once what has arrived is written. */
void channel_finish_sink(struct channel *channel, uint32_t id);
/* As channel_finish_sink(), and tells a peer that is still sending to stop. */
void channel_cut_sink(struct channel *channel, uint32_t id);
/* For a sink whose source is draining. The rest is limited, so the sink queues it all without waiting for a reader. */
void channel_expect_end(struct channel *channel, uint32_t id);
/* Whether a sink is open, and its source has not yet sent FRAME_END. */
bool channel_awaits_end(const struct channel *channel, uint32_t id);
/* Ends a stream on this side alone, once the peer is known to have done with it. */
void channel_drop_stream(struct channel *channel, uint32_t id);
/* Whether so much waits to be sent that a datagram is better dropped. */
bool channel_is_backed_up(const struct channel *channel);
/* For when the peer has gone: only what has arrived is still written. */
void channel_wind_down(struct channel *channel);
bool channel_has_sinks(const struct channel *channel);
bool channel_has_stream(const struct channel *channel, uint32_t id);
/* The stream's descriptor, which the caller only borrows; -1 if the stream has ended. */
int channel_stream_fd(const struct channel *channel, uint32_t id);
/* Has the sink write `end_of_file` when its stream ends, as a terminal needs. */
void channel_end_sink_with(struct channel *channel, uint32_t id, char end_of_file);

/*
 * One turn of a loop: channel_flush(), channel_watch(), the wait, channel_transfer(), then channel_next() until it
 * returns 0. channel_next() handles stream frames itself. It returns 1 for any other frame, which is valid until the
 * next turn; -EPIPE once the peer has gone, and -EPROTO if the peer broke the rules.
 */
int channel_flush(struct channel *channel);
void channel_watch(struct channel *channel, struct poller *poller);
void channel_transfer(struct channel *channel, const struct poller *poller);
int channel_next(struct channel *channel, struct frame *out);
