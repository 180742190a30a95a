/*
 * Descriptors that a forked child does not keep. O_CLOEXEC covers only a child that goes on to run
 * another program. Any other would hold its parent's ports, connections and file locks open after
 * the parent's death.
 */
#ifndef BASE_PRIVATE_FD_H
#define BASE_PRIVATE_FD_H

/* Makes a descriptor private: `int fd = PRIVATE_FD(socket(...))`. A failure keeps its errno. */
#define PRIVATE_FD(making) (private_fd_begin(), private_fd_adopt(making))

/* Forks in other threads wait from here until the call below, so none misses the descriptor. */
void private_fd_begin(void);
/* Takes the new descriptor, or -1, and returns it. */
int private_fd_adopt(int fd);
/* Closes a descriptor, private or not. A negative one is ignored. */
void private_fd_close(int fd);
/* For a private descriptor that another library is about to close. */
void private_fd_disown(int fd);

#endif
