/** @file A TCP proxy in front of the server, in a process of its own. */
#ifndef CONTRACT_PROXY_H
#define CONTRACT_PROXY_H

/** Starts one, and makes its address the `server_address`. It ends after the test. */
void start_proxy(void);

/** The proxy goes on taking bytes from its present connections, and drops them. New ones work. */
void lose_proxied_connections(void);

void stop_proxy(void);

#endif
