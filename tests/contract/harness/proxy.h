/** @file A TCP proxy in front of the server, in a process of its own. */
#ifndef CONTRACT_PROXY_H
#define CONTRACT_PROXY_H

/**
 * Starts one, and makes its address the `server_address`. Connections go in turn to the server and
 * to @p second_target, which may be the server too. It ends after the test.
 */
void start_proxy(const char *second_target);

/** The proxy goes on taking bytes from its present connections, and drops them. New ones work. */
void lose_proxied_connections(void);

void stop_proxy(void);

#endif
