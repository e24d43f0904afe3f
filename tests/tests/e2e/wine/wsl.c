// A wsl.exe for Wine, which cannot give a Linux program its pipes. It sends its environment and its
// arguments to the test at PORT, each list ended by an empty string, and then carries stdin and stdout.
#include <winsock2.h>
#include <string.h>

static SOCKET peer;

static void send_list(char **texts) {
    for (; *texts; texts++) send(peer, *texts, strlen(*texts) + 1, 0);
    send(peer, "", 1, 0);
}

static DWORD WINAPI send_input(void *unused) {
    static char bytes[1 << 16];
    DWORD count;
    while (ReadFile(GetStdHandle(STD_INPUT_HANDLE), bytes, sizeof bytes, &count, NULL) && count)
        send(peer, bytes, count, 0);
    return shutdown(peer, SD_SEND);
}

int main(int count, char **words, char **environment) {
    WSADATA sockets;
    WSAStartup(MAKEWORD(2, 2), &sockets);
    struct sockaddr_in test = {AF_INET, htons(PORT), {.S_un.S_addr = htonl(INADDR_LOOPBACK)}};
    peer = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(peer, (struct sockaddr *)&test, sizeof test)) return 1;
    send_list(environment);
    send_list(words + 1);
    CreateThread(NULL, 0, send_input, NULL, 0, NULL);
    static char bytes[1 << 16];
    DWORD written;
    while ((count = recv(peer, bytes, sizeof bytes, 0)) > 0)
        WriteFile(GetStdHandle(STD_OUTPUT_HANDLE), bytes, count, &written, NULL);
    ExitProcess(0);
}
