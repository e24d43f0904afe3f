# Runs towline.exe against a real WSL distro. It ends with `wsl --shutdown`, so use a throwaway machine.
# Usage: tests/real-wsl.ps1 FOLDER DISTRO, where FOLDER holds towline.exe and towline-linux-x86_64.
param([Parameter(Mandatory)] $Folder, [Parameter(Mandatory)] $Distro)
$ErrorActionPreference = 'Stop'
$towline = Join-Path (Resolve-Path $Folder) 'towline.exe'

function Get-Result {
    $document = & $towline --json @args | Out-String | ConvertFrom-Json
    if (-not $document.ok) { throw "towline $args`: $($document.error.message)" }
    $document.result
}

function Assert-Text($Text, $Expected) {
    if (-not "$Text".Contains($Expected)) { throw "expected $Expected in: $Text" }
}

function Get-Mail { (Get-Result check --wait --take --timeout-ms 180000).messages[0] }

# Gives a worker's report, which holds its exit status and last output.
function Invoke-Worker([string[]] $Flags, [string[]] $Command) {
    $null = Get-Result worker-start --spec Work --report-exit @Flags '--' @Command
    Get-Mail
}

$null = Get-Result run-create --objective 'Real WSL'
Assert-Text (Invoke-Worker @() @('cmd', '/c', 'echo on Windows')).body 'on Windows'

Assert-Text (& $towline --json machine add wrong --wsl NoSuchDistro) $Distro
Assert-Text (Get-Result machine add distro --wsl $Distro).machine.state online
Assert-Text (Invoke-Worker @('--on', 'distro', '--cwd', 'C:\Windows') @('pwd')).body /mnt/c/Windows
Assert-Text (Invoke-Worker @('--on', 'distro', '--cwd', "\\wsl.localhost\$Distro\usr\share") @('pwd')).body /usr/share
Assert-Text (& $towline --json machine add drive --wsl $Distro --remote-home /mnt/c/towline-relay) 'Windows drive'

# Identity crosses both ways, and is refused.
$inward = 'wsl.exe', '-d', $Distro, '--cd', '~', '--exec', '/bin/sh', '-c', '.local/bin/towline whoami 2>&1'
Assert-Text (Invoke-Worker @('--mode', 'chat') $inward).body session_caller_host_boundary
$exe = wsl.exe -d $Distro --exec wslpath -u $towline
Assert-Text (Invoke-Worker @('--on', 'distro') @($exe, 'whoami')).body consumer_fenced

# With no host and no window, the worker outlasts WSL's idle timer, and its report a shutdown.
$late = 'sleep 90; towline send --type worker_done --outcome succeeded --subject Late; sleep 600'
$null = Get-Result worker-start --spec Work --on distro '--' sh -c $late
$null = Get-Result host stop
Start-Sleep 120
wsl.exe --shutdown
Assert-Text (Get-Mail).subject Late

$null = Get-Result host stop --all
'All passed'
