// A Windows program for workers to run. `probe FILE WORD...` writes each word into FILE as a line of
// UTF-8, `probe` alone never ends, and `probe LINE` runs that line on its console.
#include <stdio.h>
#include <windows.h>

// Wine 8 attaches a process to a pseudo console, but unlike Windows gives it no standard handles.
static DWORD on_console(wchar_t *line) {
    SECURITY_ATTRIBUTES inherited = {sizeof inherited, NULL, TRUE};
    STARTUPINFOW start = {.cb = sizeof start, .dwFlags = STARTF_USESTDHANDLES};
    DWORD access = GENERIC_READ | GENERIC_WRITE, share = FILE_SHARE_READ | FILE_SHARE_WRITE, status = 99;
    start.hStdInput = CreateFileW(L"CONIN$", access, share, &inherited, OPEN_EXISTING, 0, NULL);
    start.hStdOutput = CreateFileW(L"CONOUT$", access, share, &inherited, OPEN_EXISTING, 0, NULL);
    start.hStdError = start.hStdOutput;
    PROCESS_INFORMATION child;
    if (CreateProcessW(NULL, line, NULL, NULL, TRUE, 0, NULL, NULL, &start, &child)) {
        WaitForSingleObject(child.hProcess, INFINITE);
        GetExitCodeProcess(child.hProcess, &status);
    }
    return status;
}

int wmain(int count, wchar_t **words) {
    if (count < 2) Sleep(INFINITE);
    if (count == 2) return on_console(words[1]);
    FILE *file = _wfopen(words[1], L"wb");
    for (int at = 2; at < count; at++) {
        char text[1024];
        WideCharToMultiByte(CP_UTF8, 0, words[at], -1, text, sizeof text, NULL, NULL);
        fprintf(file, "%s\n", text);
    }
    return fclose(file);
}
