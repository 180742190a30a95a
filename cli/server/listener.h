/** @file A plain TCP socket that listens at HOST:PORT. */
#ifndef CLI_SERVER_LISTENER_H
#define CLI_SERVER_LISTENER_H

#define LISTENER_NAME_BYTES 96

/**
 * Returns a non-blocking socket, and its HOST:PORT with the real port in @p bound. Returns -1 after
 * recording a failure, which names @p option.
 */
int listener_open(const char *option, const char *address, char bound[LISTENER_NAME_BYTES]);

#endif
